"""Data drift and data quality."""

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source import frame
from dashboards.source.panels import (
    BARS,
    NO_PREDICTIONS,
    NO_TREES,
    About,
    banded,
    coloured,
    grid,
    lines,
    styled,
)
from dashboards.source.queries import largest, one


def _features() -> table.Panel:
    columns = {
        "Drifted": "drift_drifted",
        "Jensen-Shannon": "drift_jensen_shannon",
        "PSI": "drift_psi",
        "KS": "drift_ks",
        "Wasserstein": "drift_wasserstein",
        "Moves prediction by": "drift_prediction_shift",
    }
    panel = grid(
        About(
            "Features",
            "The window against the reference. Drifted means changed beyond chance and beyond the "
            "tolerance. KS and Wasserstein are for numeric features.",
            "none",
            NO_PREDICTIONS,
        ),
        ["feature"],
        {title: one(name, "feature") for title, name in columns.items()},
        sort="Jensen-Shannon",
        rows=one("drift_jensen_shannon", "feature"),
        width=14,
    ).decimals(3)
    styled(panel, coloured({0: ("no", "green"), 1: ("yes", "orange")}), "Drifted")
    return styled(panel, BARS | {"min": 0, "max": 1}, "Jensen-Shannon")


def _by_feature(about: About, name: str, width: int) -> timeseries.Panel:
    about = about._replace(description=f"{about.description} Shows the ten greatest.")
    return lines(about, {"{{feature}}": largest(one(name, "feature"))}, width=width)


def _quality(title: str, name: str, description: str) -> timeseries.Panel:
    about = About(title, description, "percentunit", "No predictions, or no such feature")
    return _by_feature(about, f"quality_{name}_share", 6).min(0).axis_soft_max(0.01)


def _contents() -> list[timeseries.Panel]:
    share = About(
        "What the values are like",
        "The share of rows that each figure counts, such as junk or zero. Shows the ten greatest.",
        "percentunit",
        "Only for a model with a text or a vector",
    )
    shift = About(
        "Shift of vectors",
        "How far the mean has moved from the reference's, in standard deviations that way.",
        "none",
        "Only for a model with a vector",
    )
    length = About(
        "Length of texts", "The mean, in characters.", "none", "Only for a model with a text"
    )
    shares = {"{{feature}}: {{figure}}": largest(one("content_share", "feature", "figure"))}
    return [
        lines(share, shares, width=12).min(0),
        _by_feature(shift, "content_shift", 6).min(0),
        _by_feature(length, "content_mean_length", 6).min(0),
    ]


def build() -> Dashboard:
    distance = About(
        "Distance from the reference",
        "Jensen-Shannon distance of each feature, from 0 to 1.",
        "none",
        NO_PREDICTIONS,
    )
    harm = About(
        "What moves the prediction",
        "Each feature's part of the change in the mean prediction since the reference.",
        "none",
        NO_TREES,
    )
    score = About(
        "Drift of the score",
        "Jensen-Shannon distance of the model's output from the reference, with its 95% interval.",
        "none",
        "No scores yet",
    )
    decisions = About(
        "Decisions", "Each class's share of the decisions.", "percentunit", "Needs a classifier"
    )
    rows: frame.Rows = {
        **frame.model_row(),
        "Inputs": [
            _features(),
            frame.incidents_table(one, width=10),
            _by_feature(distance, "drift_jensen_shannon", 12).min(0),
            _by_feature(harm, "drift_prediction_shift", 12).axis_centered_zero(True),
        ],
        "Outputs": [
            banded(score, {"Distance": one("score_drift_jensen_shannon{end}")}).min(0),
            lines(decisions, {"{{class}}": one("decision_share", "class")}).min(0),
        ],
        "Quality": [
            _quality("Missing", "missing", "Rows without the feature."),
            _quality("Invalid", "invalid", "Rows where a number is text or infinite."),
            _quality("Out of range", "out_of_range", "Rows outside the reference's range."),
            _quality("Unseen", "unseen", "Rows with a category that the reference never had."),
        ],
        "Text and vectors": _contents(),
    }
    return frame.board("drift", "Data drift and quality", one, rows)
