"""Comparisons, for reading."""

from __future__ import annotations

from typing import TYPE_CHECKING

from firetower_service.cli.output import figure, heading, say, show_table
from firetower_service.cli.views.titles import title

if TYPE_CHECKING:
    from firetower.contract.results.comparison import Comparison
    from firetower.contract.results.gate import Verdict


def show_comparison(comparison: Comparison) -> None:
    a, b = comparison.a, comparison.b
    if (verdict := comparison.verdict) is None:
        say(
            f"Versions {a} and {b} both scored {comparison.rows:,} rows, of which "
            f"{comparison.labelled_rows:,} are labelled. Brackets hold 95% intervals."
        )
    elif verdict.labelled_rows:
        say(f"The latest labelled rows that {a} and {b} both scored. Brackets hold 95% intervals.")
    else:
        return show_verdict(verdict)
    for name in ("agreement", "mean_absolute_difference"):
        if estimate := getattr(comparison, name):
            say(f"{title(name)}: {figure(estimate, reason=True)}")
    show_table(
        ["", f"Version {a}", f"Version {b}", f"{b} minus {a}"],
        (
            [title(name), figure(pair.a), figure(pair.b), figure(pair.difference, reason=True)]
            for name, pair in comparison.performance.items()
        ),
    )
    if verdict is not None:
        show_verdict(verdict)


def show_verdict(verdict: Verdict) -> None:
    pairing = "paired" if verdict.paired else "not paired"
    times = f", {verdict.start:%Y-%m-%d} to {verdict.end:%Y-%m-%d}" if verdict.start else ""
    heading(f"The gate, on {verdict.labelled_rows:,} labelled rows ({pairing}{times})")
    show_table(
        ["Criterion", "Outcome", "Why"],
        (
            [one.name, one.outcome.upper() if one.blocks else one.outcome, one.summary]
            for one in verdict.criteria
        ),
    )
    blocking = ", ".join(one.name for one in verdict.criteria if one.blocks)
    say("Passed." if verdict.passed else f"Failed: {blocking}.")
