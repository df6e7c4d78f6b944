"""Every Python block of the README and the docs runs: page by page, against a fresh service."""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```py(?:thon)?\b.*\n((?s:.*?))^ *```", re.MULTILINE)


def python_blocks(page):
    """Padded, so that a traceback gives the line of the page."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        for block in BLOCK.finditer(text)
    ]


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if python_blocks(page)
]


def test_examples_are_found():
    assert ROOT / "docs" / "client.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, service, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.setenv("FIRETOWER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FIRETOWER_URL", service.url)
    monkeypatch.setenv("FIRETOWER_TOKEN", service.token)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), vars(module))
