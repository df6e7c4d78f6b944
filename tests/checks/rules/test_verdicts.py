from datetime import timedelta

import pytest

from firetower.checks.rules.verdicts import judge
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.base import Estimate
from firetower.contract.results.report import Report
from firetower.contract.settings.figure_paths import estimate_at, figures, find_figure
from firetower.contract.settings.options import Options
from firetower.contract.settings.rules import Rule
from tests.support.monitored import monitor_of, predictions

RULE = {"name": "approvals", "metric": "decision_shares.yes", "below": 0.3}


@pytest.mark.parametrize(
    ("estimate", "below", "above"),
    [
        (Estimate(value=0.2, low=0.15, high=0.25), "breached", "holds"),
        (Estimate(value=0.4, low=0.35, high=0.45), "holds", "breached"),
        (Estimate(value=0.29, low=0.25, high=0.33), "too_few_rows", "too_few_rows"),
        (Estimate(value=0.2), "breached", "holds"),
        (Estimate(value=0.3), "holds", "holds"),
        (Estimate(value=0.2, reason="one row gives no interval"), "too_few_rows", "too_few_rows"),
        (Estimate.undefined("no rows"), "too_few_rows", "too_few_rows"),
    ],
)
def test_a_verdict_goes_by_the_whole_interval(estimate, below, above):
    assert judge(Rule(**RULE), estimate).state == below
    assert judge(Rule(**RULE | {"below": None, "above": 0.3}), estimate).state == above


def test_an_open_verdict_says_how_many_rows_would_settle_it():
    verdict = judge(Rule(**RULE), Estimate(value=0.29, low=0.26, high=0.33))
    assert verdict.past_limit
    assert verdict.more_rows_factor == pytest.approx(16)


def test_every_figure_of_a_report_is_found_by_its_path():
    report = monitor_of("binary").report(predictions("binary", 300))
    found = {".".join(path): figure for path, figure in figures(report)}
    assert {"rows", "performance.recall", "calibration.ece"} < found.keys()
    assert all(find_figure(report, path) is figure for path, figure in found.items())
    assert estimate_at(report, "performance.recal").value is None


def test_keys_may_hold_dots_and_begin_alike():
    shares = {"a": Estimate(value=0.1), "a.b": Estimate(value=0.2)}
    report = Report(rows=1, labelled_rows=0, figures={"own": shares})
    assert [find_figure(report, f"figures.own.{key}").value for key in shares] == [0.1, 0.2]


@pytest.mark.parametrize(
    ("given", "window"), [(500, 500), ("500", 500), ("7d", timedelta(7)), (None, None)]
)
def test_a_window_is_rows_or_a_duration_also_through_json(given, window):
    options = Options.parse({"rules": RULE | {"window": given}})
    assert options.rules[0].window == window
    assert Options.model_validate_json(options.model_dump_json()) == options


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([RULE | {"above": 0.5}], "either above or below"),
        ([RULE | {"below": None}], "either above or below"),
        ([RULE | {"below": float("nan")}], "finite"),
        ([RULE | {"window": 7}], "or a duration, such as 7d"),
        ([RULE | {"window": "soon"}], "a number of rows, such as 1000"),
        ([RULE | {"window": True}], "a number of rows"),
        ([RULE | {"window": "5s"}], "from 1m"),
        ([RULE | {"name": "a\nb"}], "one line"),
        ([RULE | {"severity": "page"}], "critical"),
        ([RULE, RULE], "2 rules are named 'approvals'"),
        ([RULE | {"name": str(n)} for n in range(101)], "at most 100"),
    ],
)
def test_a_malformed_rule_is_refused(rules, message):
    with pytest.raises(InvalidInputError, match=message):
        Options.parse({"rules": rules})
