"""B1: rules whose figure sits 1% on the safe side of the limit, and how soon a breach opens.

Streams are drawn from Taiwan's pool with replacement, so a figure's true value is the pool's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
from sklearn.metrics import recall_score, roc_auc_score

from benchmarks.alerts import streams
from benchmarks.alerts.streams import ORDINARY_ROWS, STREAM_ROWS
from benchmarks.harness import Row
from firetower import Monitor
from firetower.contract.alerts.incidents import Incident

_MARGIN = 0.01
_START, _PAUSE = 1_600_000_000, 86_400 // 500
_WINDOWS = {"no window": None, "1,000 rows": 1_000, "7d (3,500 rows)": "7d"}
_MONEY = "PAY_AMT1"
_A_THIRD = pl.int_range(pl.len()) % 3 == 0
_SCORE = pl.col("score")


@dataclass(frozen=True)
class Case:
    name: str
    metric: str
    side: Literal["above", "below"]
    truth: Callable[[pl.DataFrame], Any]
    breach: pl.Expr

    def limit(self, pool: pl.DataFrame) -> float:
        return float(self.truth(pool)) * (1 + (_MARGIN if self.side == "above" else -_MARGIN))


def _scored(new: pl.Expr | float) -> pl.Expr:
    return pl.when(_A_THIRD).then(new).otherwise(_SCORE).alias("score")


def _money(table: pl.DataFrame) -> Any:
    return (table[_MONEY] * table["label"]).mean()


_CASES = (
    Case(
        "Approval rate",
        "decision_shares.0",
        "below",
        lambda t: (t["score"] <= 0.5).mean(),
        _scored(0.9),
    ),
    Case(
        "Recall",
        "performance.recall",
        "below",
        lambda t: recall_score(t["label"], t["score"] > 0.5),
        _scored(0.1),
    ),
    Case(
        "ROC AUC",
        "performance.roc_auc",
        "below",
        lambda t: roc_auc_score(t["label"], t["score"]),
        _scored(_SCORE.reverse()),
    ),
    Case("Mean money", "metrics.money", "above", _money, pl.col(_MONEY) * 2),
    Case("Mean money", "metrics.money", "below", _money, pl.col(_MONEY) / 2),
)


def near_the_limit(count: int) -> Iterator[Row]:
    trial = streams.trial("taiwan")
    columns = [_MONEY, "score", "label"]
    monitor = Monitor(trial.reference[columns], metrics={"money": {"mean": f"{_MONEY} * label"}})

    def draw(rng: np.random.Generator, rows: int) -> pl.DataFrame:
        table = trial.draw(rng, rows)[columns].cast({_MONEY: pl.Float64})
        return table.with_columns(timestamp=_START + _PAUSE * pl.int_range(rows))

    for case in _CASES:
        limit = case.limit(trial.pool)
        rules = [
            {"name": name, "metric": case.metric, case.side: limit, "window": window}
            for name, window in _WINDOWS.items()
        ]

        def replay(table: pl.DataFrame, rules: Any = rules) -> list[Incident]:
            found = monitor.replay(table, rules=rules)
            if idle := {n: s.reason for n, s in found.detectors.items() if s.state != "watching"}:
                raise RuntimeError(f"Rules did not judge: {idle}")
            return found

        cell = case.metric, case.side
        quiet = [replay(draw(rng, STREAM_ROWS)) for rng in streams.generators(count, "B1", *cell)]
        breached = []
        for rng in streams.generators(max(count // 5, 1), "B1 breach", *cell):
            table = draw(rng, STREAM_ROWS)
            later = table[ORDINARY_ROWS:].with_columns(case.breach)
            breached.append(replay(pl.concat([table[:ORDINARY_ROWS], later])))
        after = float(case.truth(trial.pool.with_columns(case.breach)))
        for window in _WINDOWS:
            opened = np.mean([any(i.subject == window for i in found) for found in quiet])
            yield Row(
                "B1",
                f"{case.name} {case.side} {limit:.3g}, {window}, {count} streams",
                f"opens in {opened:.1%}; at {after:.3g}, {_delays(breached, window)}",
                target="at most 2%",
                met=bool(opened <= 0.02),
            )


def _delays(outcomes: list[list[Incident]], rule: str) -> str:
    opened = [[i.evidence["row"] for i in found if i.subject == rule] for found in outcomes]
    delays = [rows[0] - ORDINARY_ROWS for rows in opened if rows]
    if not delays:
        return "never opens"
    return (
        f"{len(delays)} of {len(opened)} open, after {np.median(delays):,.0f} rows "
        f"(at most {max(delays):,}); {sum(len(rows) > 1 for rows in opened)} open twice"
    )
