import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firetower.contract.errors import InvalidInputError
from firetower.tables.decisions import where_mask
from firetower.tables.labels import attach_labels, label_values
from tests.support.tables import completed, parsed, schema_of

PAYMENTS = {
    "id": list("abcd"),
    "amount": [10.5, 250, None, 99],
    "channel": ["web", "shop", "web", None],
    "score": [0.1, 0.5, 0.9, None],
    "label": [1, None, 0, None],
}


def facts(table, *columns, **options):
    return completed(table, schema_of(table, **options)).facts.select(columns).rows()


def test_a_decision_that_was_sent_outranks_the_score():
    assert facts(PAYMENTS, "prediction") == [(0,), (1,), (1,), (None,)]
    sent = PAYMENTS | {"prediction": [1, 0, None, None]}
    assert facts(sent, "prediction") == [(1,), (0,), (1,), (None,)]


def test_a_rank_score_decides_nothing_without_a_threshold():
    table = PAYMENTS | {"score": [1, 5, 10, -3]}
    assert facts(table, "prediction", score_kind="rank") == [(None,)] * 4
    assert facts(table, "prediction", score_kind="rank", threshold=5) == [(0,), (1,), (1,), (0,)]


def test_a_declined_payment_has_no_outcome():
    options = {"label_if": {"prediction": 0}, "default_label": 0, "label_delay": "60d"}
    assert facts(PAYMENTS, "observable", "label", threshold=0.6, **options) == [
        (True, 1),
        (True, 0),
        (False, None),
        (False, None),
    ]


def test_label_if_tells_apart_decisions_of_one_class():
    table = PAYMENTS | {"action": ["approve", "review", "decline", "approve"]}
    options = {"prediction": "action", "positive_predictions": ["review", "decline"]}
    seen = facts(table, "observable", label_if={"action": ["approve", "review"]}, **options)
    assert seen == [(True,), (True,), (False,), (True,)]
    assert (
        "new decision" in parsed({"amount": 1, "action": "hold"}, schema_of(table, **options))[2][0]
    )


def test_label_if_on_a_column():
    assert facts(PAYMENTS, "label", label_if={"channel": "shop"}) == [(None,)] * 4


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({}, "abcd"),
        ({"Channel": "web"}, "ac"),
        ({"channel": ["shop", None]}, "bd"),
        ({"amount": "<100", "channel": "web"}, "a"),
        ({"amount": [">=100", "10.5", "(missing)"]}, "abc"),
    ],
)
def test_where(where, ids):
    schema = schema_of(PAYMENTS, groups={"amount": [100]}, segments="channel")
    rows = completed(PAYMENTS, schema)
    assert "".join(rows.filter(where_mask(rows, schema, where)).facts["id"]) == ids


@pytest.mark.parametrize(
    ("where", "message"), [({"amonut": 1}, "Did you mean 'amount'"), ({"amount": "big"}, "'<100'")]
)
def test_where_names_the_choices(where, message):
    schema = schema_of(PAYMENTS, groups={"amount": [100]})
    with pytest.raises(InvalidInputError, match=message):
        where_mask(completed(PAYMENTS, schema), schema, where)


@given(st.lists(st.tuples(st.sampled_from("abz"), st.sampled_from("01"), st.integers(0, 2))))
def test_the_latest_label_wins_in_any_order(sent):
    schema = schema_of(PAYMENTS)
    columns = {"id": pl.String, "label": pl.String, "labelled_at": pl.Int64}
    labels = pl.DataFrame(sent, schema=columns, orient="row")
    rows = attach_labels(parsed(PAYMENTS, schema).rows, labels, schema)
    assert rows.facts["labelled_at", "label"].rows() == [
        max(((at, float(label)) for key, label, at in sent if key == name), default=(None, None))
        for name in "abcd"
    ]


def test_a_label_of_another_version_is_unknown():
    assert label_values(pl.Series(["1", "cat"]), schema_of(PAYMENTS)).to_list() == [1, None]
