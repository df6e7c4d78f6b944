"""B2: how often the promotion gate is right, where the true difference is known."""

from collections.abc import Iterable

from benchmarks.gate_trials import TASKS, noise_for, verdict, versions
from benchmarks.harness import Row

ROWS, FEW_ROWS, TRIALS = 20_000, 300, 200
GOAL = 0.95
RULES = {
    "binary": [
        {"name": "approvals", "metric": "decision_shares.0", "below": 0.85, "window": 1000},
        {"name": "women", "metric": "performance.roc_auc", "below": 0.68, "where": {"sex": "F"}},
    ],
    "multiclass": [{"name": "accuracy", "metric": "performance.accuracy", "below": 0.55}],
    "regression": [{"name": "error", "metric": "performance.mae", "above": 1.15, "window": "1d"}],
}
"""A version that is worse by twice the margin keeps to them too, so they stop none."""


def passes(task: str, margins: float, trials: int = TRIALS) -> int:
    """Of versions that are worse by so many margins, with three groups and some rules set."""
    noise = noise_for(task, margins)
    return sum(
        verdict(task, *versions(task, ROWS, seed, noise), rules=RULES[task]).passed
        for seed in range(trials)
    )


def passes_with_the_rows_asked_for(task: str, trials: int = TRIALS) -> tuple[int, int]:
    """Of the equal versions that a few rows leave in doubt, and how many those are."""
    passed = asked = 0
    for seed in range(trials):
        a, b = versions(task, 2 * ROWS, seed)
        first = verdict(task, a.head(FEW_ROWS), b.head(FEW_ROWS), groups=[])
        if first.rows_needed:
            rows, asked = FEW_ROWS + first.rows_needed, asked + 1
            passed += verdict(task, a.head(rows), b.head(rows), groups=[]).passed
    return passed, asked


def _row(work: str, right: int, trials: int, *, has_goal: bool) -> Row:
    ours = f"{right / trials:.1%} ({right} of {trials})"
    if not has_goal:
        return Row("B2", work, ours)
    return Row("B2", work, ours, target=f"at least {GOAL:.0%}", met=right >= GOAL * trials)


def run() -> Iterable[Row]:
    for task in TASKS:
        name = task.capitalize()
        yield _row(f"{name}: passes an equal version", passes(task, 0), TRIALS, has_goal=True)
        for margins, by in ((2, "twice the margin"), (1, "exactly the margin")):
            stopped = TRIALS - passes(task, margins)
            yield _row(f"{name}: stops one worse by {by}", stopped, TRIALS, has_goal=margins > 1)
        work = f"{name}: passes an equal one with the rows that it asked for at {FEW_ROWS}"
        yield _row(work, *passes_with_the_rows_asked_for(task), has_goal=False)
