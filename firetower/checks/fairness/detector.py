"""A gap between groups whose whole interval is past its limit.

Rows are counted in consecutive windows of several lengths, so that a wide gap is found soon and a
narrow one, or one of a small group, in the end. A CUSUM of each step's gap is slower for small
groups, which seldom meet in one step, and for rare rates, whose variance it cannot know.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from scipy import special

from firetower.checks.baseline import Baseline
from firetower.checks.detector import Chunk, Cleared, Detector, Event, Finding, State
from firetower.checks.fairness.limits import Limits, Pair, widest_pair
from firetower.checks.fairness.rates import watched_rates
from firetower.checks.findings import examples
from firetower.formatting import moment
from firetower.stats import empirical
from firetower.stats.cusum.recursion import alarm_level
from firetower.stats.intervals import Z
from firetower.stats.kernels import compiled
from firetower.stats.summaries import Floats, Integers

_WINDOWS = np.array(empirical.FAIRNESS_WINDOWS)


class Fairness(Detector):
    """Decisions by group, which need no labels."""

    name, kind = "fairness", "fairness"
    budget_weight = 1
    default_tolerance = 0.1
    """A difference between two rates."""
    settings: ClassVar[tuple[str, ...]] = (
        "groups",
        "favourable",
        "threshold",
        "positive_predictions",
    )

    def __init__(self, baseline: Baseline) -> None:
        super().__init__(baseline)
        groups = baseline.schema.groups if baseline.schema.task else ()
        rates = watched_rates(baseline, labelled=self.needs_labels) if groups else []
        self.limits = [Limits(baseline, group, rates, self.tolerance) for group in groups if rates]

    def unavailable(self) -> str | None:
        if not self.baseline.schema.groups:
            return "It needs the option groups."
        if not any(limits.sums[1].any() for limits in self.limits):
            needs = "predictions and labels" if self.needs_labels else "a classifier's decisions"
            return f"It needs {needs} in the reference."
        return None

    def start(self, previous: State | None) -> State:
        state: State = {"starts": np.full((2, len(_WINDOWS)), -1)}
        for index, limits in enumerate(self.limits):
            state[f"sums{index}"] = np.zeros((len(_WINDOWS), limits.sums.size))
            # For each gap in alarm, the window that showed it.
            state[f"open{index}"] = np.full(limits.widest.shape, -1, dtype=np.int8)
            state[f"changed{index}"] = np.zeros(limits.widest.shape, dtype=np.int64)
        return state

    def carry(self, state: State, earlier: Self) -> State | None:
        carried = self.start(None) | {"starts": state["starts"]}
        for index, (limits, before) in enumerate(zip(self.limits, earlier.limits, strict=True)):
            # Groups and classes go by their size in the reference, so two may have changed places.
            rates, old_rates = _shared(
                [r.name for r in limits.rates], [r.name for r in before.rates]
            )
            groups, old_groups = _shared(limits.groups.names, before.groups.names)
            sums = carried[f"sums{index}"].reshape(-1, *limits.sums.shape[1:])
            old_sums = state[f"sums{index}"].reshape(-1, *before.sums.shape[1:])
            sums[np.ix_(range(len(sums)), rates, groups)] = old_sums[
                np.ix_(range(len(sums)), old_rates, old_groups)
            ]
            gaps, old_gaps = (
                np.ix_(rates, groups, groups),
                np.ix_(old_rates, old_groups, old_groups),
            )
            for name in (f"open{index}", f"changed{index}"):
                carried[name][gaps] = state[name][old_gaps]
            alarms = [(own[f"open{index}"] >= 0).any(axis=(1, 2)).sum() for own in (state, carried)]
            if alarms[0] != alarms[1]:
                return None
        return carried

    def renamed_keys(self, earlier: Self) -> dict[str, str]:
        return {
            f"{limits.attribute}:{old}": f"{limits.attribute}:{new}"
            for limits, before in zip(self.limits, earlier.limits, strict=True)
            for new, old in zip(
                *_shared([r.name for r in limits.rates], [r.name for r in before.rates]),
                strict=True,
            )
        }

    def advance(self, state: State, chunk: Chunk) -> Sequence[Event]:
        looks = self._looks(state["starts"], chunk)
        found: list[Event] = []
        for index, limits in enumerate(self.limits):
            steps = limits.count(chunk.rows, chunk.weights, chunk.ends, chunk.unknown)
            ending = np.array(looks, dtype=np.int64).reshape(-1, 4)
            sums = _windows(
                state[f"sums{index}"], np.ascontiguousarray(steps).reshape(len(steps), -1), ending
            )
            sums = sums.reshape(-1, *limits.sums.shape)
            if looks:
                verdicts = state[f"open{index}"], state[f"changed{index}"]
                found += self._judge(limits, *verdicts, chunk, looks, sums)
        return found

    @staticmethod
    def _looks(starts: Integers, chunk: Chunk) -> list[tuple[int, int, int, int]]:
        """(step, window, first position, first time) of each window that ends in the chunk."""
        if starts[0, 0] < 0:
            first = chunk.rows.facts["time"].to_numpy()[: chunk.ends[0]].min()
            starts[0], starts[1] = chunk.start, first
        looks = []
        for window, length in enumerate(_WINDOWS):
            while starts[0, window] + length <= chunk.positions[-1]:
                step = int(chunk.positions.searchsorted(starts[0, window] + length))
                looks.append((step, window, int(starts[0, window]), int(starts[1, window])))
                starts[:, window] = chunk.positions[step], chunk.times[step]
        return sorted(looks)

    def _judge(
        self,
        limits: Limits,
        opened: Integers,
        changed: Integers,
        chunk: Chunk,
        looks: list[tuple[int, int, int, int]],
        sums: Floats,
    ) -> list[Event]:
        steps, windows = np.array(looks)[:, :2].T
        tests = len(self.limits) * len(_WINDOWS) * int(np.isfinite(limits.widest).sum())
        risk = np.exp(-alarm_level(self.budget, tests, chunk.positions[steps])) * _WINDOWS[windows]
        # Two intervals must both be stretched to their ends for a gap to be wrong.
        z = np.maximum(-special.ndtri(risk) / np.sqrt(2), Z)[:, None, None]
        least, greatest = limits.gaps(sums, z)
        if (least <= limits.widest).all() and (opened < 0).all():
            return []
        daily_rows = np.maximum(chunk.daily_rows[steps], limits.daily_rows)
        past = least > limits.over(_WINDOWS[windows] / daily_rows)
        point = limits.gaps(sums, None)[1]
        found: list[Event] = []
        for look, (step, window, since, first) in enumerate(looks):
            position, time = int(chunk.positions[step]), int(chunk.times[step])
            before = opened.max(axis=(1, 2)) >= 0
            # A window that reaches back past a verdict mixes the times before and after it.
            current = since >= changed
            recovered = (window >= opened) & (
                point[look] < limits.widest - empirical.GAP_HYSTERESIS * limits.rule
            )
            opened[current & (recovered | (greatest[look] < limits.widest))] = -1
            fresh = current & past[look] & (opened < 0)
            opened[fresh], changed[fresh] = window, position
            for rate in np.flatnonzero(before != (opened.max(axis=(1, 2)) >= 0)).tolist():
                key = f"{limits.attribute}:{rate}"
                if before[rate]:
                    changed[rate] = position
                    found.append(Cleared(key, position, time))
                    continue
                excess = np.where(fresh, least[look] - limits.widest, -np.inf)
                gap = widest_pair(excess[rate][None])._replace(rate=rate)
                timed = chunk.rows.facts["timed"][int(chunk.ends[step]) - 1]
                start = moment(first) if timed else f"row {since:,}"
                span = since, position, chunk.live_rows(since, position), time, start
                finding = self._finding(key, limits, sums[look], gap, least[look][gap], span)
                latest = chunk.history(max(since, position - empirical.IMPACT_ROWS), position)
                shown = examples(latest, limits.widening(latest, sums[look], gap))
                found.append(replace(finding, started_at=first, examples=shown))
        return found

    def _finding(
        self,
        key: str,
        limits: Limits,
        sums: Floats,
        gap: Pair,
        least: float,
        span: tuple[int, int, int, int, str],
    ) -> Finding:
        since, position, rows, time, start = span
        attribute, rate = limits.attribute, limits.rates[gap.rate]
        usual = limits.rates_of(limits.sums, gap)
        before = (
            f", against {' and '.join(map(rate.spell, usual))} in the reference" if usual else ""
        )
        rule = "fails the four-fifths rule" if rate.ratio else "is past its limit"
        rest = (
            f" ({rows:,} rows since {start}). The gap {rule} by more than chance "
            "explains. Compare the two groups in a report of that period."
        )
        summary = f"The {limits.statement(sums, gap)}{before}{rest}"
        unnamed = f"The {rate.name} differs between two groups of {attribute}{rest}"
        return Finding(
            key=key,
            kind=self.kind,
            subject=attribute,
            summary=summary,
            evidence={
                "measure": rate.name,
                "groups": [limits.groups.names[group] for group in (gap.higher, gap.lower)],
                "gap_low": float(least),
                "limit": float(limits.widest[gap]),
                "rows": rows,
            },
            position=position,
            time=time,
            since=since,
            features=(attribute,),
            size=float(least - limits.widest[gap]),
            public_summary=summary if limits.may_name(sums, gap) else unnamed,
        )


class ErrorFairness(Fairness):
    """Errors by group."""

    name = "error_fairness"
    needs_labels = True
    settings = (*Fairness.settings, "label_if", "default_label")


@compiled
def _windows(running: Floats, steps: Floats, looks: Integers) -> Floats:
    """The sums of each look, leaving those of the unfinished windows in `running`."""
    sums, look = np.empty((len(looks), running.shape[1])), 0
    for step in range(len(steps)):
        for window in range(len(running)):
            for cell in range(running.shape[1]):
                running[window, cell] += steps[step, cell]
        while look < len(looks) and looks[look, 0] == step:
            window = looks[look, 1]
            for cell in range(running.shape[1]):  # Copying a slice takes seconds to compile.
                sums[look, cell], running[window, cell] = running[window, cell], 0
            look += 1
    return sums


def _shared(names: list[str], earlier: list[str]) -> tuple[list[int], list[int]]:
    """The places in each list of the names that both have."""
    both = [name for name in names if name in earlier]
    return list(map(names.index, both)), list(map(earlier.index, both))
