"""Fairness: each group's rates, and the gaps between groups, with their intervals."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source import frame
from dashboards.source.panels import BARS, DASHED, About, grid, lines, properties, styled
from dashboards.source.queries import one

_EMPTY = "Needs predictions, and a version registered with groups"
_RATES = ["selection_rate", "true_positive_rate", "false_positive_rate", "mean_prediction", "mae"]
_GAPS = [
    "demographic_parity_difference",
    "equalized_odds_difference",
    "four_fifths_ratio",
    "mean_prediction_difference",
    "mae_difference",
]


def _group(name: str) -> str:
    return one(f"fairness_group_{name}", "attribute", "group")


def build() -> Dashboard:
    gaps = lines(
        About(
            "$gap",
            "Between the groups of each attribute; the dashed lines are the 95% interval. An "
            "incident opens when the interval, not the point, is past the limit.",
            "none",
            _EMPTY,
        ),
        {
            "{{attribute}}" + word: one("fairness_${gap}" + end, "attribute")
            for word, end in (("", ""), (", low", "_low"), (", high", "_high"))
        },
        width=24,
    )
    for bound in "BC":
        gaps.override_by_query(bound, properties(DASHED | {"custom.lineWidth": 1}))
    groups = grid(
        About(
            "$rate",
            "Each group's figure between the ends of its 95% interval. A small group has a wide "
            "interval, and differs by chance.",
            "none",
            _EMPTY,
        ),
        ["attribute", "group"],
        {
            "Low": _group("${rate}_low"),
            "Estimate": _group("${rate}"),
            "High": _group("${rate}_high"),
            "Rows": _group("rows"),
        },
        sort="Estimate",
        rows=_group("rows"),
        width=24,
    )
    styled(groups, {"decimals": 3}, "Low", "Estimate", "High")
    styled(groups, BARS | {"min": 0, "fieldMinMax": True}, "Estimate")
    history = lines(
        About("$rate", "Each group's figure over time.", "none", _EMPTY),
        {"{{attribute}}: {{group}}": _group("${rate}")},
        width=24,
    )
    rows: frame.Rows = {
        **frame.model_row(),
        "Gaps between groups": [gaps.min(0).repeat("gap").repeat_direction("h").max_per_row(3)],
        "Groups": [groups.repeat("rate").repeat_direction("h").max_per_row(2)],
        "Groups over time": [history.repeat("rate").repeat_direction("h").max_per_row(3)],
    }
    gap = frame.figure_variable("gap", "fairness", _GAPS)
    rate = frame.figure_variable("rate", "fairness_group", _RATES)
    return frame.board("fairness", "Fairness", one, rows, gap, rate)
