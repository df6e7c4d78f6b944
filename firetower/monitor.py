"""Every check on tables in memory, with no service."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import polars as pl

from firetower.checks import registry
from firetower.checks.baseline import Baseline, with_missing_outputs
from firetower.checks.declarations import Totals
from firetower.checks.distributions import with_distributions
from firetower.checks.registration import build_baseline, in_schema_order
from firetower.checks.summaries import Floats
from firetower.contract.errors import ConflictError, InvalidInputError
from firetower.contract.explanations import Detail, Explanation, Flip, Method
from firetower.contract.incidents import Replay
from firetower.contract.options import Options, Scalar
from firetower.contract.report import Report
from firetower.contract.search import Condition
from firetower.contract.xray import XRay
from firetower.incidents.notes import registration_notes
from firetower.incidents.replay import replay
from firetower.inspection.explaining import explain_row, what_if
from firetower.inspection.flips import flip
from firetower.tables.decisions import complete, where_mask, where_warnings
from firetower.tables.instants import to_micros
from firetower.tables.labels import attach_labels, in_order, tie_warnings
from firetower.tables.parse import Parsed, parse_labels, parse_predictions
from firetower.tables.problems import quoted
from firetower.tables.reader import Table, expected_columns, read_table
from firetower.tables.rows import Rows
from firetower.tables.times import parse_instant
from firetower.trees.export import estimator_outputs, export_model
from firetower.trees.vocabulary import Vocabulary

Instant = str | datetime | date | float

_ID = pl.col("id").cast(pl.String)  # row numbers are spelt out only where they are shown


class Monitor:
    """Compares tables of predictions with a reference. It takes the options of `Client.register`.

    >>> reference = [{"age": 20 + i % 50, "score": 0.25, "label": i % 4 == 0} for i in range(200)]
    >>> report = Monitor(reference).report(reference[:100])
    >>> report.drift["age"].ks.value < 0.01, report.performance.accuracy.value
    (True, 0.75)
    """

    def __init__(self, reference: Table, estimator: Any = None, **options: Any) -> None:
        settings = Options.parse(options)
        frame = read_table(reference, expected=expected_columns(settings))
        self._estimator = estimator
        self._exported = None if estimator is None else export_model(estimator, frame, settings)
        self.baseline, self.warnings = build_baseline(frame, settings, self._exported)
        self.warnings += registration_notes(self.baseline)
        self.schema = self.baseline.schema

    def report(
        self,
        table: Table,
        labels: Table | None = None,
        *,
        start: Instant | None = None,
        end: Instant | None = None,
        where: Mapping[str, Any] | None = None,
        now: Instant | None = None,
        checks: Collection[str] | None = None,
        distributions: bool = False,
    ) -> Report:
        """The figures of the rows from `start` up to, but not including, `end`.

        Labels may be in `table`, or apart and joined by id. `where` filters on segments and groups.
        `now` is the moment from which `label_delay` counts back. `checks` names the fields of the
        report to compute, such as `["drift", "fairness"]`; by default all. `distributions` adds
        each feature's histogram beside that of the reference.
        """
        chosen = [checks] if isinstance(checks, str) else checks
        tallies = registry.tallies_of(registry.CHECKS if chosen is None else chosen)
        first, stop = _period(start, end)
        moment = _moment(now)
        rows, warnings = self._labelled(table, labels, moment)
        rows = _within(rows, first, stop)
        if where:
            rows = rows.filter(where_mask(rows, self.schema, where))
            warnings += where_warnings(self.schema, where)
        # Drift of features is the one check that can spare running the model.
        unscored = chosen is not None and set(chosen) <= {"drift"} and not self.schema.label_if
        rows = complete(rows if unscored else self._scored(rows), self.schema)
        names = registry.applicable(self.baseline, tallies)
        summaries = registry.summarise_at(self.baseline, rows, names, moment)
        report = registry.assess(
            self.baseline,
            summaries,
            start=first,
            end=stop,
            now=moment,
            checks=chosen,
            newest=int(rows.facts["time"].to_numpy().max()) if len(rows) else None,
        )
        if distributions:
            report = with_distributions(report, self.baseline, Totals(summaries))
        return report.model_copy(update={"warnings": warnings})

    def replay(self, table: Table, labels: Table | None = None) -> Replay:
        """The incidents that the service would have raised on this log, as a list.

        Rows are taken in order of time, and labels in order of `labelled_at`.
        """
        rows, known, _ = self._logged(table, labels, _moment(None))
        return replay(self.baseline, self._scored(rows).with_facts(_ID), known.with_columns(_ID))

    def xray(
        self,
        table: Table | None = None,
        labels: Table | None = None,
        *,
        start: Instant | None = None,
        end: Instant | None = None,
        now: Instant | None = None,
        progress: Callable[[float, str], object] | None = None,
    ) -> XRay:
        """What the model has learned, on the reference or on a table as `report` takes it.

        `progress` is called with the share that is done, and the stage.
        """
        from firetower.xray.compute import xray_period, xray_reference

        if table is not None:
            period, moment = _period(start, end), _moment(now)
            rows = self._scored(_within(self._labelled(table, labels, moment)[0], *period))
            record = xray_period(self.baseline, rows, period, now=moment, progress=progress)
        elif labels is None and start is None and end is None:
            record = xray_reference(self.baseline, progress)
        else:
            raise InvalidInputError("labels, start and end go with a table of predictions.")
        return record.xray.edited_by(record.try_edit)

    def explain(
        self, row: Table, *, method: Method = "paths", include: Collection[Detail] = ()
    ) -> Explanation:
        """Why the estimator gives its output for a table of one row.

        `include` adds "reasons", "doubts" or "similar".
        """
        return explain_row(
            self.baseline, self._one(row), now=_moment(None), method=method, include=include
        )

    def what_if(
        self,
        row: Table,
        values: Mapping[str, Any],
        *,
        method: Method = "paths",
        include: Collection[Detail] = (),
    ) -> Explanation:
        """The explanation of `row` with these values instead of its own."""
        return what_if(self.baseline, self._one(row), values, method=method, include=include)

    def flip(
        self,
        row: Table,
        *,
        changeable: Sequence[str],
        limits: Sequence[str | Mapping[str, Any]] = (),
        to: Scalar | None = None,
    ) -> Flip:
        """A small change to `changeable` features, within `limits`, that alters the decision."""
        listed = [limits] if isinstance(limits, str) else limits
        features, within = self._one(row).features, [Condition.parse(limit) for limit in listed]
        return flip(self.baseline, features, changeable=changeable, limits=within, to=to)

    def _one(self, row: Table) -> Rows:
        if self.baseline.engine is None:
            problem = self._exported.problem if self._exported else "Pass estimator= to Monitor."
            raise InvalidInputError(f"There are no trees to explain with. {problem}")
        rows, _ = self._labelled(row, None, _moment(None))
        if len(rows) != 1:
            raise InvalidInputError(
                f"explain takes one row, not {len(rows):,}. Explainer.contributions takes many."
            )
        return rows.with_facts(_ID)

    def _read(self, table: Table) -> pl.DataFrame:
        return read_table(table, expected=expected_columns(self.schema))

    def _parsed(self, table: Table, now: int) -> Parsed:
        return parse_predictions(self._read(table), self.schema, now=now, numbered=True)

    def _labelled(self, table: Table, labels: Table | None, now: int) -> tuple[Rows, list[str]]:
        """Each prediction once, with its latest label, and the warnings of reading them."""
        rows, known, warnings = self._logged(table, labels, now)
        if not known.height:
            return rows, warnings
        if not (self.schema.classes and known["id"].equals(rows.facts["id"])):
            return attach_labels(rows, known, self.schema), warnings
        # One label for each row, in order, needs no join.
        classes = self.baseline.prepared(_classes).codes(known["label"]).astype(np.float64)
        return rows.with_facts(pl.Series("label", classes), known["labelled_at"]), warnings

    def _logged(
        self, table: Table, labels: Table | None, now: int
    ) -> tuple[Rows, pl.DataFrame, list[str]]:
        parsed = self._parsed(table, now)
        rows = parsed.rows if parsed.generated_ids else _without_repeats(parsed.rows)
        known, warnings = parsed.labels, parsed.warnings
        if labels is not None:
            if parsed.generated_ids:
                raise InvalidInputError(
                    f"Labels join by id, but the table has no column {quoted(self.schema.id[0])}."
                )
            apart = parse_labels(self._read(labels), self.schema, now=now)
            known, warnings = pl.concat([known, apart.labels]), warnings + apart.warnings
        if not parsed.generated_ids and (ordered := in_order(known)) is not known:
            known, warnings = ordered, warnings + tie_warnings(ordered)
        return rows, known, warnings

    def _scored(self, rows: Rows) -> Rows:
        """With outputs from the trees, or else from the estimator itself."""
        exported = self._exported
        if exported is None or exported.forest or exported.outputs is None:
            return self.baseline.scored(rows)

        def predict(features: pl.DataFrame) -> Floats:
            outputs = estimator_outputs(self._estimator, features)
            return in_schema_order(outputs, exported.facts.classes, self.schema)

        return with_missing_outputs(rows, predict) if rows.facts["output"].null_count() else rows


def _classes(baseline: Baseline) -> Vocabulary:
    return Vocabulary(baseline.schema.classes)


def _period(start: Instant | None, end: Instant | None) -> tuple[int | None, int | None]:
    first, stop = (None if edge is None else parse_instant(edge) for edge in (start, end))
    if first is not None and stop is not None and first > stop:
        raise InvalidInputError("start is after end.")
    return first, stop


def _within(rows: Rows, first: int | None, stop: int | None) -> Rows:
    if first is not None:
        rows = rows.filter(rows.facts["time"] >= first)
    return rows if stop is None else rows.filter(rows.facts["time"] < stop)


def _moment(now: Instant | None) -> int:
    return to_micros(datetime.now(UTC)) if now is None else parse_instant(now)


def _without_repeats(rows: Rows) -> Rows:
    ids = rows.facts["id"]
    if ids.n_unique() == len(rows):
        return rows
    parts = [frame.hash_rows() for frame in (rows.facts, rows.features) if frame.width]
    content = pl.DataFrame({str(index): part for index, part in enumerate(parts)})
    distinct = np.flatnonzero(content.hash_rows().is_first_distinct().to_numpy())
    rows = rows.take(distinct)
    if (clashes := rows.facts["id"].is_duplicated()).any():
        raise ConflictError(
            f"Rows with the id {quoted(rows.facts['id'].filter(clashes)[0])} differ in content. "
            "Ids must name predictions, not customers."
        )
    return rows
