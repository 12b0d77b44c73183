PYTHON ?= python3
VENV ?= .venv
ARGS ?=
SEEDS ?= 1000
FUZZ_SECONDS ?= 15
CONSTRAINTS := constraints.txt

BIN := $(VENV)/bin
LAYERS := domain infrastructure application workers integrations interfaces testing
SOURCES := $(sort $(wildcard *.py) $(shell find $(LAYERS) -type f ! -name '*.pyc'))
MODULE_COUNT := $(words $(filter %.py,$(SOURCES)))
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check \
	--constraint $(CONSTRAINTS) --config-settings editable_mode=strict --editable
# Many tests wait for other processes, so even two cores keep four busy.
# Without cached bytecode, every process that a test starts would compile Reins again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-floors lint bench simulate chaos fuzz clean always

demo: $(VENV)/has-reins
	@$(BIN)/reins demo

test: $(VENV)/has-dev
	$(PYTEST) -m "not slow" $(ARGS)

# Generated cases, crashed servers, a browser, the manual's examples and whole deployments.
test-slow: $(VENV)/has-dev
	$(PYTEST) -m slow $(ARGS)

# The main suite on the oldest versions that pyproject.toml allows, in an environment of its own.
test-floors: $(VENV)/floors.txt
	@$(MAKE) --no-print-directory test VENV=$(VENV)/floors CONSTRAINTS=$<

# mypy sees only the packages that pyproject.toml lists, and would pass over a forgotten one.
lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	@report=$$($(BIN)/mypy); status=$$?; echo "mypy: $$report"; [ $$status = 0 ] || exit $$status; \
	echo "$$report" | grep -q " $(MODULE_COUNT) source files" || \
	{ echo "There are $(MODULE_COUNT) source files: list every package in pyproject.toml."; exit 1; }
	$(BIN)/mypy tests/engine/code/typed_calls.py
	$(BIN)/mypy --explicit-package-bases examples/tool_agent.py

# The benchmarks start PostgreSQL with the tests' own support code.
bench: $(VENV)/has-bench
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

simulate: $(VENV)/has-dev
	PYTHONPATH=tests $(BIN)/python -m faults.simulation --seeds $(SEEDS) $(ARGS)

fuzz: $(VENV)/has-dev
	REINS_TEST_FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/pytest -qs --timeout 0 tests/faults/fuzzing $(ARGS)

chaos: $(VENV)/has-dev
	PYTHONPATH=tests $(BIN)/python -m faults.chaos $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"Reins needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/floors.txt: pyproject.toml tests/project/floors.py | $(VENV)/pyvenv.cfg
	$(BIN)/python tests/project/floors.py > $@ || { rm -f $@; exit 1; }

# A strict editable install links files one by one, so it is stale once the list of files changes.
$(VENV)/sources: always | $(VENV)/pyvenv.cfg
	@echo $(SOURCES) | cmp -s - $@ || echo $(SOURCES) > $@

$(VENV)/has-reins: pyproject.toml $(CONSTRAINTS) $(VENV)/sources
	@echo "Installing Reins into $(VENV)"
	@$(INSTALL) .
	@touch $@

$(VENV)/has-dev $(VENV)/has-bench: $(VENV)/has-%: pyproject.toml $(CONSTRAINTS) $(VENV)/sources
	@echo "Installing Reins and its $* dependencies into $(VENV)"
	@$(INSTALL) '.[all,$*]'
	@touch $@ $(VENV)/has-reins
