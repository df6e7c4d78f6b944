"""Firetower's own health."""

from grafana_foundation_sdk.builders import stat, table, timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source import frame
from dashboards.source.panels import NO_FIRETOWER, About, coloured, grid, lines, number, styled
from dashboards.source.queries import VERSION_LEGEND, Scope, many

_STATES = {"watching": "green", "waiting": "blue", "off": "text", "failed": "red"}


def _about(title: str, description: str, unit: str = "short") -> About:
    return About(title, description, unit, NO_FIRETOWER)


def _top() -> list[stat.Panel]:
    failures = " + ".join(
        f"sum({count})"
        for count in (
            many.count(many.max(f"{many.selector('check_success')} == 0", "check")),
            many.count(many("detector_state", "detector", where='state="failed"')),
            many("work_failing"),
        )
    )
    return [
        number(
            _about("Replicas up", "Replicas of the service that Prometheus can scrape."),
            'sum(up{job="firetower"})',
            (0, "red"),
            (1, "green"),
            width=6,
        ),
        number(
            _about("Workers last seen", "Time since any worker took a task from the queue.", "s"),
            f"min({many.age('worker_heartbeat')})",
            (0, "green"),
            (120, "orange"),
            (300, "red"),
            width=6,
        ),
        number(
            _about("Largest backlog", "Predictions and labels that the figures do not reflect."),
            f"max({many('backlog_rows')})",
            (0, "green"),
            (100_000, "orange"),
            width=6,
        ),
        number(
            _about("Failures", "Checks, detectors and versions on which the workers fail."),
            failures,
            (0, "green"),
            (1, "red"),
            width=6,
        ),
    ]


def _checks() -> list[table.Panel]:
    state = many("detector_state", "detector", "state")
    pending = many("detector_pending_rows", "detector")
    detectors = grid(
        _about(
            "Detectors",
            "What raises incidents. `firetower status` says why one waits, is off or has failed.",
        ),
        ["model", "version", "detector", "state"],
        {
            "Pending rows": f"{state} * on (model, version, detector) group_left () {pending} "
            f"or 0 * {state}"
        },
        sort="Pending rows",
    )
    checks = grid(
        _about("Checks", "What computes the figures, and how it fared on the last window."),
        ["model", "version", "check"],
        {
            "Ran": many("check_success", "check"),
            "Has its inputs": many("check_available", "check"),
            "Took": many("check_duration_seconds", "check"),
        },
        sort="Took",
    )
    styled(checks, coloured({0: ("failed", "red"), 1: ("yes", "green")}), "Ran")
    styled(checks, coloured({0: ("no", "blue"), 1: ("yes", "green")}), "Has its inputs")
    return [
        styled(detectors, coloured({name: (name, c) for name, c in _STATES.items()}), "state"),
        styled(checks, {"unit": "s"}, "Took"),
    ]


def _pulls() -> list[timeseries.Panel]:
    pulls = Scope('model=~"$model"', ("model", "pull"))
    queries = {
        ("Pull lag", "The age of the oldest thing that a pull has yet to read.", "s"): pulls(
            "pull_lag_seconds"
        ),
        ("Pull backlog", "Files, rows or messages yet to be read.", "short"): pulls(
            "pull_lag_items"
        ),
        ("Pulled rows", "New rows that are stored.", "rowsps"): pulls.per_second("pull_rows_total"),
        ("Pull failing", "1 if its last pass failed. Its log says why.", "short"): pulls(
            "pull_failing"
        ),
        ("Pull last seen", "A follower should be seen at every interval.", "s"): pulls.age(
            "pull_seen"
        ),
        ("Passed over", "Bad input. `firetower pulls` names it.", "cps"): pulls.per_second(
            "pull_passed_over_total"
        ),
    }
    return [
        lines(About(*about, "No pulls"), {"{{model}} pull {{pull}}": query}, width=8).min(0)
        for about, query in queries.items()
    ]


def build() -> Dashboard:
    by_version = {
        _about("Backlog", "Predictions and labels that the figures do not reflect yet."): many(
            "backlog_rows"
        ),
        _about(
            "Age of the figures", "Time since workers computed them. It grows without traffic.", "s"
        ): many.age("published"),
        _about("Dropped series", "Series left out to stay within max_series."): many(
            "window_dropped_series"
        ),
    }
    throughput = {
        f"{VERSION_LEGEND} {word}": many.per_second(f"{name}_total")
        for word, name in (("stored", "predictions"), ("explained", "explained"))
    }
    # Each version repeats its model's count of labels.
    unmatched = {"{{model}}": f"max by (model) ({many.selector('unmatched_labels')})"}
    # A line for each reason that occurs, and one at 0 for a version that has none.
    by_reason = many.max(
        f"rate({many.selector('rejected_rows_total')}[$__rate_interval])", "reason"
    )
    none = f"{many.per_second('rejected_rows_total')} == 0"
    rejected = {VERSION_LEGEND + " {{reason}}": f"{by_reason} > 0 or {none}"}
    scrapes = {"{{instance}}": 'scrape_duration_seconds{job="firetower"}'}
    rows: frame.Rows = {
        "Is Firetower all right?": _top(),
        "Checks": _checks(),
        "Work": [
            panel.min(0)
            for panel in (
                lines(
                    _about("Throughput", "Predictions stored and explained.", "rowsps"),
                    throughput,
                    width=8,
                ),
                lines(
                    _about(
                        "Rejected rows",
                        "Predictions and labels that were not stored. `firetower status` names "
                        "the column.",
                        "rowsps",
                    ),
                    rejected,
                    width=8,
                ),
                *(
                    lines(about, {VERSION_LEGEND: query}, width=8)
                    for about, query in by_version.items()
                ),
                lines(
                    _about("Unmatched labels", "Labelled ids that no version has logged."),
                    unmatched,
                    width=8,
                ),
                lines(_about("Scrape time", "Of /metrics, by replica.", "s"), scrapes, width=8),
            )
        ],
        "Pulls": _pulls(),
    }
    return frame.board("health", "Health", many, rows)
