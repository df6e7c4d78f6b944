import pytest

from firetower.contract.errors import InvalidInputError
from tests.support.monitored import monitor_of

LIMIT = {"name": "mine", "above": 0.5}


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"metric": "performance.recal"}, "Did you mean 'performance.recall'"),
        ({"metric": "recall"}, "Did you mean 'performance.recall'"),
        ({"metric": "approval_rate"}, "'decision_shares.0', 'decision_shares.1'"),
        ({"metric": "drift.citi.psi"}, "Did you mean 'drift.city.psi'"),
        ({"metric": "metrics.los"}, "Did you mean 'metrics.loss'"),
        ({"metric": "performance.rmse"}, "have no figure 'performance.rmse'"),
        ({"metric": "performance.recall", "above": 30}, "for 30%, give 0.3"),
        ({"metric": "metrics.loss"}, "is a total, so it needs a window"),
        ({"metric": "rows", "window": 100}, "needs a duration"),
        ({"metric": "concept_drift.evidence"}, "has no interval"),
        ({"metric": "performance.recall", "where": {"sex": "X"}}, "has no 'X' in 'sex'"),
        ({"metric": "performance.recall", "where": {"sx": "F"}}, "not among the segments"),
    ],
)
def test_a_rule_that_could_never_judge_is_refused(rule, said):
    with pytest.raises(InvalidInputError, match="The rule 'mine'") as refusal:
        monitor_of("binary", rules=[LIMIT | rule], metrics={"loss": {"sum": "x * label"}})
    assert said in str(refusal.value)


@pytest.mark.parametrize("option", ["severities", "tolerances"])
def test_settings_by_kind_refuse_rules_and_unknown_kinds(option):
    value = "critical" if option == "severities" else 0.1
    with pytest.raises(InvalidInputError, match="each rule has its own"):
        monitor_of("binary", **{option: {"rule": value}})
    with pytest.raises(InvalidInputError, match="there is no kind 'drift'"):
        monitor_of("binary", **{option: {"drift": value}})
