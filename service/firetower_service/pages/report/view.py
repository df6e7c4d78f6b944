"""What a model's page draws of a report, on the server and in a file alike."""

from dataclasses import dataclass
from functools import cached_property

from firetower.checks.fairness.grouping import OTHER
from firetower.contract.results.base import Estimate
from firetower.contract.results.report import Drift, Fairness, Gap, Report
from firetower.contract.settings.schema import Schema
from firetower.formatting import left_out_of
from firetower.tables.schema.stored_columns import filter_columns
from firetower_service.pages.charts import report as report_charts
from firetower_service.pages.charts.elements import Chart
from firetower_service.pages.charts.report import figure_of
from firetower_service.pages.paging import Paged, paged

_METRICS = (
    *("roc_auc", "average_precision", "accuracy", "precision", "recall", "f1", "log_loss"),
    *("mae", "rmse", "r2", "bias"),
)


@dataclass(frozen=True)
class ReportView:
    report: Report
    schema: Schema
    reference: Report | None = None
    """The reference's own figures."""

    @property
    def metric(self) -> str:
        return report_charts.leading_metric(self.schema, self.report)

    def realised(self, name: str) -> Estimate:
        return figure_of(self.report.performance, name)

    def estimated(self, name: str) -> Estimate:
        return figure_of(self.report.estimated_performance, name)

    @property
    def withheld(self) -> str | None:
        """Why there is no estimate, if it is that the reference does not support the inputs."""
        result = self.report.estimated_performance
        return self.lack("estimated_performance") if result and result.unsupported_share else None

    @property
    def metrics(self) -> list[str]:
        return [
            name
            for name in _METRICS
            if self.realised(name).value is not None or self.estimated(name).value is not None
        ]

    def definition(self, metric: str) -> str:
        given = self.schema.options.metrics[metric]
        of = "MEAN" if given.kind == "mean" else "SUM"
        return " / ".join(f"{of}({expression})" for expression in given.expressions)

    left_out_of = staticmethod(left_out_of)

    def lack(self, check: str) -> str | None:
        health = self.report.checks.get(check)
        return health.reason if health else None

    @property
    def drifted(self) -> int:
        return sum(bool(drift.drifted) for drift in self.report.drift.values())

    def features(self, wanted: str, number: int, size: int) -> Paged[tuple[str, Drift]]:
        wanted = wanted.strip().casefold()
        found = [entry for entry in self.report.drift.items() if wanted in entry[0].casefold()]
        return paged(found, number, size)

    def distribution(self, feature: str) -> Chart | None:
        if (found := (self.report.distributions or {}).get(feature)) is None:
            return None
        column = next(column for column in self.schema.features if column.name == feature)
        return report_charts.distribution(column, found)

    @property
    def calibration_curve(self) -> Chart | None:
        found = self.report.calibration
        if not (found and found.curve):
            return None
        return report_charts.calibration_curve(found, self.schema)

    def can_search(self, column: str, value: str) -> bool:
        return value != OTHER and column in self._filters

    @cached_property
    def _filters(self) -> set[str]:
        return set(filter_columns(self.schema))

    @property
    def group_metrics(self) -> tuple[str, ...]:
        return report_charts.group_metrics(self.schema)

    def by_group(self, fairness: Fairness) -> dict[str, Chart]:
        return report_charts.by_group(fairness, self.schema)

    @staticmethod
    def gaps(fairness: Fairness) -> list[tuple[str, Gap]]:
        found = ((name, gap) for name, gap in fairness if isinstance(gap, Gap))
        return [(name, gap) for name, gap in found if gap.value is not None]
