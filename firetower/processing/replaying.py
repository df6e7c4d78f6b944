"""What the detectors, or some rules, would have said of a period's stored rows."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from firetower.alerting.replay import AFTER_EVERYTHING, Replayer, time_order
from firetower.checks.edits.past_labels import for_detectors, with_own_defaults
from firetower.checks.rules.validation import with_rules
from firetower.contract.alerts.incidents import Replay
from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.rules import Rule
from firetower.store.queries.history import History, Span, seqs_of
from firetower.tables.rows import Rows

Progress = Callable[[float], object]

MOST_ROWS = 10_000_000
"""Their times and places in the log are held in memory, and the rest is read as it is judged."""


class _OrderedLog:
    """Some stored rows in order of time, however they were logged, with all their labels."""

    registered_at = AFTER_EVERYTHING

    def __init__(
        self, history: History, span: Span, progress: Progress, *, as_logged: bool
    ) -> None:
        self._progress, self._read_until = progress, 0
        self._history, self._as_logged = history, as_logged
        columns = "seq", "time", "timed", "batch"
        parts, count = [], 0
        for rows in history.within([span]):
            parts.append(rows.facts.select(columns))
            if (count := count + len(rows)) > MOST_ROWS:
                raise InvalidInputError(
                    f"A replay takes at most {MOST_ROWS:,} rows. Choose a shorter period."
                )
        if not parts:
            raise InvalidInputError("No stored prediction is of that period.")
        facts = pl.concat(parts)
        self.facts = facts[time_order(facts)].drop("batch")
        self.labels: int = history.version.label_changes
        self.label_clock: int | None = history.version.label_clock
        self.labelled_until = self._last_labelled()

    def __len__(self) -> int:
        return len(self.facts)

    def _last_labelled(self) -> int:
        maybe = (self.facts["seq"] < self._history.version.labelled_until).arg_true()
        return int(maybe[-1]) + 1 if len(maybe) else 0

    def next_kept(self, position: int) -> int:
        return position

    def rows(self, start: int, stop: int) -> Rows:
        history, seqs = self._history, self.facts["seq"][start:stop].to_numpy()
        if not len(seqs):
            return history.no_rows()
        self._read_until = max(self._read_until, start)
        self._progress(self._read_until / len(self))
        rows = history.stored(np.sort(seqs))
        if self._as_logged:
            rows = with_own_defaults(history.completed(rows), history.schema)
        else:
            rows = for_detectors(history.baseline, history.labelled(rows))
        return rows.take(seqs_of(rows).searchsorted(seqs))


def replay_stored(
    history: History, span: Span, rules: Sequence[Rule] | None, progress: Progress
) -> Replay:
    """As if the version had served. With `rules`, only they run, on the decisions as they were."""
    baseline = history.baseline if rules is None else with_rules(history.baseline, rules)
    log = _OrderedLog(history, span, progress, as_logged=rules is not None)
    replayer = Replayer(baseline, only_rules=rules is not None)
    replayer.run(log)
    return replayer.result(log.facts)
