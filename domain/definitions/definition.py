"""A workflow as data. A run is pinned to one by its hash, and follows it to the end."""

import hashlib

import cbor2

from ..cached import cached_property
from ..errors import DefinitionError
from ..model import Frozen
from ..values.state import END
from .steps import AnyStep


class Definition(Frozen):
    name: str
    version: str | None = None
    limits: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    deadline_seconds: float | None = None
    steps: tuple[AnyStep, ...] = ()
    code: str | None = None
    """For a workflow written as code, which has no steps: a digest of its function's source."""

    @cached_property
    def hash(self) -> str:
        """Defaults are left out, so that a new option in Reins changes no hash."""
        shape = self.model_dump(exclude_defaults=True)
        for step in shape.get("steps", ()):
            step.pop("payload_rules", None)
        canonical = cbor2.dumps(shape, canonical=True)
        return hashlib.sha256(canonical).hexdigest()

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where a jump to each name leads."""
        return {step.name: at for at, step in enumerate(self.steps)} | {END: len(self.steps)}

    @cached_property
    def uses_groups(self) -> bool:
        """Code has no steps here, so only its runs can tell."""
        calls = (call for step in self.steps for call in step.calls())
        undos = (getattr(step, "compensate", None) for step in self.steps)
        return any(call and call.is_grouped for call in (*calls, *undos))

    @cached_property
    def code_key(self) -> str | None:
        """What a worker must have to run this workflow's function: its name and version."""
        return None if self.code is None else f"{self.name!r} {self.version!r}"

    def check_complete(self) -> None:
        """Refuse what can be judged only once no more steps will be added."""
        if not self.steps and self.code is None:
            raise DefinitionError(f"The workflow {self.name!r} has no steps.")
        for step in self.steps:
            for target in step.jump_targets():
                if target not in self.positions:
                    raise DefinitionError(
                        f"{step.kind}() at {step.name!r} in the workflow {self.name!r} "
                        f"names the step {target!r}, which does not exist."
                    )
