"""firetower-client against the full distribution, which holds the same source."""

import sys
import tomllib
from pathlib import Path

import grimp
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
FULL, LIGHT = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT, ROOT / "client")
)


def dependencies(project):
    return {Requirement(line).name for line in project["dependencies"]}


def test_it_imports_what_it_declares_and_nothing_else():
    graph = grimp.build_graph("firetower_client", include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules}
    assert imported - sys.stdlib_module_names == {"firetower_client", *dependencies(LIGHT)}


def test_the_full_distribution_stands_in_for_it():
    assert LIGHT["version"] == FULL["version"]
    assert dependencies(LIGHT) <= dependencies(FULL)
    assert (ROOT / "client" / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
