"""Figures by their path in a report, such as `performance.recall` or `drift.emp.var.rate.psi`.

A path is field names and keys joined by dots. Keys may hold dots themselves.
"""

from collections.abc import Iterator, Mapping

from firetower.contract.results.base import Estimate, Result
from firetower.contract.results.report import Report

Figure = Estimate | int | float
Path = tuple[str, ...]

# They describe the report, and not the rows.
_NO_FIGURES = frozenset({"backlog", "checks", "views", "distributions"})


def _children(node: object) -> Mapping[str, object]:
    if isinstance(node, Report):
        return {name: child for name, child in vars(node).items() if name not in _NO_FIGURES}
    if isinstance(node, Result) and not isinstance(node, Estimate):
        return vars(node)
    return node if isinstance(node, Mapping) else {}


def _as_figure(node: object) -> Figure | None:
    return node if isinstance(node, Figure) and not isinstance(node, bool) else None


def figures(node: object, path: Path = ()) -> Iterator[tuple[Path, Figure]]:
    """Every figure of a report, or of a part of one."""
    if (figure := _as_figure(node)) is not None:
        yield path, figure
    for name, child in _children(node).items():
        yield from figures(child, (*path, name))


def trail(node: object, path: str) -> list[tuple[str, object]]:
    """Each name on the way to a figure, with what it names. Empty if there is no such figure."""
    for name, child in _children(node).items():
        if path == name and _as_figure(child) is not None:
            return [(name, child)]
        if path.startswith(f"{name}.") and (rest := trail(child, path[len(name) + 1 :])):
            return [(name, child), *rest]
    return []


def find_figure(report: Report, path: str) -> Figure | None:
    """An `int` is a count, and a `float` a figure that has no interval."""
    return _as_figure(found[-1][1]) if (found := trail(report, path)) else None


def estimate_at(report: Report, path: str) -> Estimate:
    """Undefined where the report lacks the figure, as when no row is of the group that it names."""
    found = find_figure(report, path)
    if found is None:
        health = report.checks.get(check_of(path) or "")
        return Estimate.undefined((health and health.reason) or "these rows do not give it")
    return found if isinstance(found, Estimate) else Estimate(value=found)


def check_of(path: str) -> str | None:
    """The name of the check that gives the figure. None for the report's own counts."""
    first, _, rest = path.partition(".")
    if first in ("rows", "labelled_rows"):
        return None
    return rest.partition(".")[0] if first == "figures" else first
