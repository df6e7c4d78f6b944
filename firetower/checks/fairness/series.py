"""What fairness exports to Prometheus."""

from collections.abc import Iterable

from firetower.checks.base import MetricGroup, Priority, SampleGroup
from firetower.contract.results.report import Fairness

_GAPS = MetricGroup(
    "fairness",
    {
        "demographic_parity_difference": "Highest selection rate of a group minus the lowest",
        "demographic_parity_ratio": "Lowest selection rate of a group over the highest",
        "equal_opportunity_difference": "Greatest gap between groups in true positive rate",
        "equalized_odds_difference": "Greatest gap between groups in true or false positive rate",
        "four_fifths_ratio": "Lowest rate of the favourable decision over the highest",
        "mean_prediction_difference": "Greatest gap between groups in mean prediction",
        "mae_difference": "Greatest gap between groups in mean absolute error",
        "bias_difference": "Greatest gap between groups in mean error",
    },
    ("attribute",),
    bounds=True,
)
_GROUP = ("attribute", "group")
_MAIN = MetricGroup(
    "fairness_group",
    {
        "selection_rate": "The group's share of positive decisions",
        "true_positive_rate": "The group's true positive rate",
        "false_positive_rate": "The group's false positive rate",
        "mean_prediction": "The group's mean prediction",
        "mae": "The group's mean absolute error",
        "bias": "The group's mean of prediction minus label",
    },
    _GROUP,
    bounds=True,
)
_MORE = MetricGroup(
    "fairness_group",
    {
        "rows": "The group's rows in the window",
        "accuracy": "The group's share of right decisions",
        "precision": "The group's precision",
        "favourable_rate": "The group's share of favourable decisions",
        "calibration_gap": "The group's observed rate minus its mean score",
    },
    _GROUP,
)
FAMILIES = (_GAPS, _MAIN, _MORE)

_FIRST_GROUPS = 8
"""Of each attribute, this many of the largest groups come before the features; the rest after."""


def series(result: dict[str, Fairness]) -> Iterable[SampleGroup]:
    for place, (attribute, fairness) in enumerate(result.items()):
        ratio = fairness.four_fifths and fairness.four_fifths.ratio
        gaps = _GAPS.samples({**dict(fairness), "four_fifths_ratio": ratio}, attribute)
        yield SampleGroup(
            Priority.GROUP if fairness.intersection else Priority.HEADLINE, gaps, place
        )
        largest_first = sorted(fairness.groups.items(), key=lambda entry: -entry[1].rows)
        for rank, (name, group) in enumerate(largest_first):
            early = rank < _FIRST_GROUPS and not fairness.intersection
            samples = _MAIN.samples(group, attribute, name) + _MORE.samples(group, attribute, name)
            yield SampleGroup(Priority.GROUP if early else Priority.DETAIL, samples, rank)
