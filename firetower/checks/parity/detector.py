"""The logged score is not what the registered trees give: something else is deployed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.checks.detector import Chunk, Detector, Event, Finding, State
from firetower.checks.findings import Window, events
from firetower.checks.harm.counterfactual import Comparison, sample
from firetower.formatting import number, percent, text
from firetower.stats import empirical
from firetower.stats.cusum.bank import Verdict
from firetower.stats.cusum.recursion import update
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

# There is no sampling noise to overcome, so a few rows of each step tell as much as all would.
_ONE_IN, _FEWEST_CHECKED = 16, 4
_FALSE_RESOLUTION = 5e-5
"""The chance that a gap between two mismatches is long enough to pass for their end."""
_MOST_DESCRIBED = 1_000
# Single precision, with room for the error of summing many trees in it.
_PRECISION = 4e-6


def _comparable(rows: Rows) -> NDArray[np.bool_]:
    """An output that was logged as NaN is null, and opens an incident of its own."""
    return (rows.facts["logged"] & rows.facts["output"].is_not_null()).to_numpy()


def _outputs(rows: Rows) -> Floats:
    return rows.facts["output"].to_numpy().reshape(len(rows), -1)


class Parity(Detector):
    name = kind = "parity"
    budget_weight = 0  # it compares two outputs of one row, where chance plays no part
    default_tolerance = 0.01
    """A share of rows."""

    def __init__(self, baseline: Baseline) -> None:
        super().__init__(baseline)
        self._scale, self._coarsest = 1.0, 1
        self._precision = max(_PRECISION, baseline.forest.tolerance if baseline.forest else 0)
        if baseline.engine is not None and baseline.schema.task == "regression":
            outputs = _outputs(baseline.completed_reference)
            self._scale = float(np.abs(outputs).mean()) or 1.0
            self._coarsest = int(-np.ceil(np.log10(outputs.std() or self._scale)))

    def unavailable(self) -> str | None:
        if self.baseline.engine is None:
            return "It needs the model's trees."
        ranks = self.baseline.schema.options.score_kind == "rank"
        return "A rank score is not on the trees' scale." if ranks else None

    def start(self, previous: State | None) -> State:
        return {"counts": np.zeros(7)}

    def waiting(self, state: State) -> str | None:
        return None if state["counts"][-1] else "The latest rows have no logged score to compare."

    def _differs(self, logged: Floats, computed: Floats) -> NDArray[np.bool_]:
        """Whether a row differs by more than its last digit, be it rounded or cut off."""
        error = np.abs(logged - computed)
        differs = error > self._precision * np.maximum(np.abs(computed), self._scale)
        for decimals in range(self._coarsest, self._coarsest + 8):
            whole = np.abs(logged - logged.round(decimals)) <= 1e-7 * np.abs(logged)
            differs &= ~(whole & (error < 10.0**-decimals))
        return np.asarray(differs.any(axis=1))

    def advance(self, state: State, chunk: Chunk) -> Sequence[Event]:
        assert self.baseline.engine is not None
        sizes = chunk.ends - chunk.starts
        quotas = np.minimum(np.maximum(sizes // _ONE_IN, _FEWEST_CHECKED), sizes)
        steps = np.repeat(np.arange(len(sizes)), quotas)
        turn = np.arange(len(steps)) - np.repeat(quotas.cumsum() - quotas, quotas)
        # The offset varies, so that replicas which take requests in turn are all checked.
        offset = chunk.positions[steps] * 2654435761 % 1009 / 1009
        picked = chunk.starts[steps] + ((turn + offset) * sizes[steps] / quotas[steps]).astype(int)
        logged = _comparable(chunk.rows)[picked]
        checked, wrong = np.bincount(steps[logged], minlength=len(sizes)), np.zeros(len(sizes))
        if logged.any():
            rows = chunk.rows.take(picked[logged])
            differs = self._differs(_outputs(rows), self.baseline.engine.predict(rows.features))
            wrong += np.bincount(steps[logged], differs, len(sizes))
        state["counts"][-1] = checked[-1] > 0
        verdicts = self._verdicts(state["counts"], chunk, checked.tolist(), wrong.tolist())
        return events(chunk, verdicts, str, self._describe)

    def _verdicts(
        self, counts: Floats, chunk: Chunk, checked: list[int], wrong: list[float]
    ) -> list[Verdict]:
        excess, since, opened, seen, mismatches, clean = counts[:-1].tolist()
        starts = [chunk.start, *chunk.positions[:-1].tolist()]
        verdicts = []
        for step, (rows, differing) in enumerate(zip(checked, wrong, strict=True)):
            if not excess and not opened:
                seen, mismatches = 0, 0
            excess, since = update(excess, since, differing - self.tolerance * rows, starts[step])
            seen, mismatches = seen + rows, mismatches + differing
            clean = 0 if differing else clean + rows
            if not opened and excess >= empirical.PARITY_LEVEL:
                opened = True
                verdicts.append(Verdict(step, 0, int(since)))
            elif opened and clean >= max(
                empirical.PARITY_CLEAN_ROWS,
                -np.log(_FALSE_RESOLUTION) * (seen - clean) / mismatches,
            ):
                opened, excess = False, 0
                verdicts.append(Verdict(step, 0, -1))
        counts[:-1] = excess, since, opened, seen, mismatches, clean
        return verdicts

    def _matching_version(self, rows: Rows, window: Window) -> str | None:
        schema = self.baseline.schema
        columns = dict(zip(schema.features, rows.features.get_columns(), strict=True))
        for version, other in window.chunk.siblings().items():
            usable = other.schema.classes == schema.classes and other.schema.task == schema.task
            if usable and set(other.schema.features) <= set(columns) and other.engine is not None:
                features = type(rows.features)([columns[name] for name in other.schema.features])
                differs = self._differs(_outputs(rows), other.engine.predict(features))
                if differs.mean() < empirical.OTHER_VERSION_MISMATCHES:
                    return version
        return None

    def _describe(self, group: int, window: Window) -> Finding:
        assert self.baseline.engine is not None
        rows = sample(window.rows.filter(_comparable(window.rows)), _MOST_DESCRIBED)
        logged, computed = _outputs(rows), self.baseline.engine.predict(rows.features)
        differs = self._differs(logged, computed)
        # Rounding is no part of the fault.
        computed = np.where(differs[:, None], computed, logged)
        effect = Comparison(self.baseline).effect(rows, logged, computed)
        errors = np.abs(logged - computed).max(axis=1)
        worst = int(errors.argmax())
        version = self._matching_version(rows.filter(differs), window) if differs.any() else None
        evidence = {
            "share": float(differs.mean()),
            "largest_difference": float(errors[worst]),
            "matches_version": version,
        }
        output = "prediction" if self.baseline.schema.task == "regression" else "score"
        statement = (
            f"The logged {output} differs from the registered model's in {percent(differs.mean())} "
            "of rows"
        )
        largest = f", by up to {number(errors[worst])} for id {text(rows.facts['id'][worst])}"
        finding = window.finding(
            str(group),
            self.kind,
            output,
            f"{statement}{largest}, which {effect.clause}",
            " Another model, preprocessing or dtype is deployed, or features are logged rounded."
            if version is None
            else f" It matches version {version}: that is what is deployed.",
            evidence,
            public=f"{statement}, which {effect.clause}",
            harm=effect.harm,
            broken=True,
        )
        return replace(finding, examples=effect.examples)
