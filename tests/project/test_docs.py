"""The manual's examples run and print what it says they print, and its links lead somewhere.

A page's `python` blocks are one script, run in an empty folder. An `output` block holds what the
`python` block before it prints, where `...` stands for any text. Blocks in any other language, such
as `py`, are fragments. Each `reins` command that a page names must exist, with its options.
"""

import doctest
import os
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
import typer

from reins.interfaces.cli import command_table
from support.processes import Process

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^( *)```(?P<language>\w*)\n(?P<body>.*?)^\1```$", re.MULTILINE | re.DOTALL)
END_OF_BLOCK = "\x1e"
RUNNING = """
import os, runpy
os.dup2(os.open("printed.txt", os.O_WRONLY | os.O_CREAT), 1)
runpy.run_path({script!r}, run_name="__main__")
"""


class Example(NamedTuple):
    line: int
    code: str
    output: str | None = None


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix()


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples_of(page):
    text, examples = text_of(page), []
    for block in FENCED.finditer(text):
        body = textwrap.dedent(block["body"])
        if block["language"] == "python":
            examples.append(Example(text.count("\n", 0, block.start("body")), body))
        elif block["language"] == "output":
            examples[-1] = examples[-1]._replace(output=body)
    return examples


def script_of(examples):
    """Each line keeps its number, so that a traceback points into the page."""
    script = ""
    for example in examples:
        script += "\n" * (example.line - script.count("\n"))
        script += f"{example.code}print(end={END_OF_BLOCK!r}, flush=True)\n"
    return script


def run_examples(page, folder):
    examples, script = examples_of(page), folder / f"{page.stem}_page.py"
    script.write_text(script_of(examples), encoding="utf-8")
    commands = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    Process(["-c", RUNNING.format(script=script.name)], folder, {"PATH": commands}).finish()

    *outputs, _ = text_of(folder / "printed.txt").split(END_OF_BLOCK)
    for example, printed in zip(examples, outputs, strict=True):
        assert example.output is None or doctest.OutputChecker().check_output(
            example.output, printed, doctest.ELLIPSIS
        ), f"The example at line {example.line} printed:\n{printed}"


def prose_of(page):
    return FENCED.sub("", text_of(page))


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each relative link."""
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!\w+:)([^) ]+)\)", prose):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        f"{target.name}#{anchor}".rstrip("#")
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]


def unknown_commands(text, program):
    for line in re.findall(r"(?:^|`|\$ )reins ([^`#\n]*)", text.replace("\\\n", ""), re.MULTILINE):
        command, words = program, re.sub(r"^--db \S+", "", line).split()
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in each.opts + each.secondary_opts}
        is_misspelt = hasattr(command, "commands") and words and words[0][0].isalpha()
        if is_misspelt or not known.issuperset(re.findall(r"--[\w-]+", " ".join(words))):
            yield line


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(examples_of, PAGES)], ids=name_of)
def test_a_pages_examples_run_and_print_what_it_shows(page, tmp_path):
    run_examples(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_the_commands_that_the_manual_names_exist():
    program = typer.main.get_command(command_table.build())
    wrong = "`reins workflow lst`\n$ reins verify --fast\nreins usage --by day"

    assert [*unknown_commands(wrong, program)] == ["workflow lst", "verify --fast"]
    assert [*unknown_commands("".join(map(text_of, PAGES)), program)] == []


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES

    assert {page.resolve() for page in pages} <= {target for target, _ in links_of(readme)}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nx = 1\n```\n\n```python\nassert x == 2\n```\n", "line 6"),
        ("```python\nprint(1)\n```\n\n```output\n2\n```\n", "printed:\n *1"),
    ],
)
def test_a_wrong_example_is_noticed(text, complaint, tmp_path):
    (page := tmp_path / "page.md").write_text(text)

    with pytest.raises(AssertionError, match=complaint):
        run_examples(page, tmp_path)


def test_a_wrong_link_is_noticed(tmp_path):
    (page := tmp_path / "page.md").write_text("# A `b`\n[1](#a-b) [2](#c) [3](gone.md)\n")

    assert broken_links(page) == ["page.md#c", "gone.md"]
