"""R1: the cost of following `retrain.advised`, beside schedules, ADWIN and hindsight."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks.alerts.streams import adwin_alarms, dataset
from benchmarks.datasets import Dataset
from benchmarks.harness import Row
from firetower import Monitor

DEVELOPED_ON, HELD_OUT = ("beijing", "bike", "adult"), ("traffic", "bank")
PERIODS, WINDOW, RETRAIN_COST = 36, 6, 0.2

Policy = Callable[[int, int], bool]
"""Whether to retrain before a period, given the first one that the present model served."""


@dataclass(frozen=True)
class Stream:
    data: Dataset
    table: pl.DataFrame
    """The features, `label` and any `timestamp`, in whole periods."""
    outputs: dict[int, NDArray[np.float64]]
    """By the first period that a model can serve: its outputs from its training window on."""
    references: dict[int, NDArray[np.int64]]
    """The rows that it was not trained on, counted from the start of that window."""

    @property
    def size(self) -> int:
        return len(self.table) // PERIODS

    def errors(self, model: int) -> NDArray[np.float64]:
        labels = self.table["label"].to_numpy()[model * self.size :]
        return np.square(self.outputs[model][WINDOW * self.size :] - labels)

    @cached_property
    def losses(self) -> NDArray[np.float64]:
        """By model and period."""
        found = np.full((PERIODS, PERIODS), np.nan)
        for model in self.outputs:
            found[model, model:] = self.errors(model).reshape(-1, self.size).mean(axis=1)
        return found

    @cached_property
    def unit(self) -> float:
        return float(np.nanmean(self.losses.diagonal()))

    def cost(self, retrains: Policy) -> float:
        model, total = WINDOW, 0.0
        for period in range(WINDOW, PERIODS):
            if period > model and retrains(model, period):
                model, total = period, total + RETRAIN_COST
            total += self.losses[model, period] / self.unit
        return total

    def hindsight(self) -> float:
        """`rest[model]` is the least cost from the moment that this model is deployed."""
        rest = {PERIODS: -RETRAIN_COST}
        for model in reversed(range(WINDOW, PERIODS)):
            served = self.losses[model, model:].cumsum() / self.unit
            rest[model] = min(c + RETRAIN_COST + rest[model + n] for n, c in enumerate(served, 1))
        return rest[WINDOW]

    def advised(self, model: int, period: int) -> bool:
        binary = _is_binary(self.table)
        output = pl.Series("score" if binary else "prediction", self.outputs[model])
        rows = self.table[(model - WINDOW) * self.size :].with_columns(output)
        monitor = Monitor(
            rows[self.references[model]],
            task="binary" if binary else "regression",
            features=self.data.features,
            categorical=self.data.categorical,
            retrain_cost=RETRAIN_COST * self.unit * self.size,
        )
        served = rows.slice(WINDOW * self.size, (period - model) * self.size)
        return monitor.remedies(served).retrain.advised

    def adwin(self) -> Policy:
        """It starts afresh on each model's squared errors."""
        alarms = adwin_alarms([self.errors(model) / self.unit for model in self.outputs])
        first = {m: min(rows, default=np.inf) for m, rows in zip(self.outputs, alarms, strict=True)}
        return lambda model, period: first[model] <= (period - model) * self.size


def _is_binary(table: pl.DataFrame) -> bool:
    return table["label"].n_unique() == 2


def stream(name: str) -> Stream:
    data = dataset(name)
    timed = ["timestamp"] * ("timestamp" in data.table.columns)
    table = data.table.select(*timed, *data.features, label=data.label).drop_nulls("label")
    table = table.sort(timed, maintain_order=True) if timed else table
    size = len(table) // PERIODS
    table = table.head(size * PERIODS)
    coded = table.with_columns(pl.col(data.categorical).rank("dense").fill_null(0))
    inputs, labels = coded.select(data.features).to_numpy().astype(np.float32), table["label"]
    kind = RandomForestClassifier if _is_binary(table) else RandomForestRegressor
    outputs, references = {}, {}
    for model in range(WINDOW, PERIODS):
        start, order = (
            (model - WINDOW) * size,
            np.random.default_rng(model).permutation(WINDOW * size),
        )
        held_out, train = np.split(order, [len(order) // 5])
        forest = kind(30, max_depth=10, min_samples_leaf=5, random_state=model)
        forest.fit(inputs[start + train], labels.to_numpy()[start + train])
        later = inputs[start:]
        outputs[model] = (
            forest.predict_proba(later)[:, 1] if _is_binary(table) else forest.predict(later)
        )
        references[model] = np.sort(held_out)
    return Stream(data, table, outputs, references)


def regrets(own: Stream) -> dict[str, float]:
    """Each policy's cost above that of the best schedule, as a share of it."""
    policies: dict[str, Policy] = {
        "ours": own.advised,
        "ADWIN": own.adwin(),
        "every fourth period": lambda model, period: period - model == 4,
        "never": lambda model, period: False,
        "always": lambda model, period: True,
    }
    return {name: own.cost(policy) / own.hindsight() - 1 for name, policy in policies.items()}


def _row(work: str, found: Sequence[dict[str, float]], *, judged: bool = False) -> Row:
    means = {name: float(np.mean([one[name] for one in found])) for name in found[0]}
    ours = means.pop("ours")
    met = ours <= min(means["ADWIN"] / 2, 0.75 * means["every fourth period"])
    return Row(
        "R1",
        f"Cost above hindsight, {work}",
        f"{ours:.1%}",
        "; ".join(f"{name}: {mean:.1%}" for name, mean in means.items()),
        target="half of ADWIN's, 3/4 of the schedule's" if judged else "",
        met=met if judged else None,
    )


def run() -> Iterator[Row]:
    found = {}
    for name in DEVELOPED_ON + HELD_OUT:
        found[name] = regrets(stream(name))
        yield _row(name + " (held out)" * (name in HELD_OUT), [found[name]])
    yield _row("mean", list(found.values()), judged=True)
