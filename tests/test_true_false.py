"""Classes and groups that the reference spells as true and false keep those words in results."""

import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from firetower import Monitor
from tests.support.monitored import predictions

FORMS = {
    "booleans": lambda column: column,
    "words": lambda column: column.cast(pl.String).str.to_titlecase(),
}


def table(seed, form):
    rows = predictions("binary", 600, seed)
    return rows.select("x", label=form(pl.col("label") == 1), woman=form(pl.col("sex") == "F"))


def as_numbers(column):
    return column.cast(pl.Int64)


def monitor_of(form):
    training = table(3, FORMS["booleans"]).to_pandas()
    tree = DecisionTreeClassifier(max_depth=2).fit(training[["x"]], training["label"])
    return Monitor(table(1, form), tree, groups={"woman": {"reference": False}}, favourable=True)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_results_keep_the_words_and_the_figures(form):
    monitor = monitor_of(form)
    report = monitor.report(table(2, as_numbers))
    plain = monitor_of(as_numbers).report(table(2, form))
    for words, numbers in (
        (report.decision_shares, plain.decision_shares),
        (report.fairness["woman"].groups, plain.fairness["woman"].groups),
    ):
        assert words == {"false": numbers["0"], "true": numbers["1"]}
    fairness = report.fairness["woman"]
    assert (fairness.reference_group, fairness.four_fifths.favourable) == ("false", "true")
    assert (
        monitor.report(table(2, form), where={"woman": "true"}).rows == fairness.groups["true"].rows
    )

    explanation = monitor.explain({"x": 3.0}, include=["reasons", "similar"])
    assert (explanation.explained_class, explanation.decision) == ("true", "true")
    assert "class true" in explanation.reasons[0]
    assert {case.label for case in explanation.similar} <= {"true", "false"}
    flip = monitor.flip({"x": 3.0}, changeable=["x"], to=False)
    assert (flip.decision_before, flip.decision_after) == ("true", "false")
