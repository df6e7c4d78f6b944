"""Every example runs: the Python blocks of the README and the docs, and those in docstrings."""

import doctest
import re
import sys
import textwrap
from importlib import import_module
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
MODULES = [
    ".".join(file.relative_to(folder).with_suffix("").parts)
    for folder in (ROOT, ROOT / "workers", ROOT / "service")
    for file in sorted(folder.glob("firetower*/**/*.py"))
    if ">>> " in file.read_text()
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_hold(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted
    assert not failed


def test_examples_are_found():
    assert "firetower.monitor" in MODULES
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
