import numpy as np
import pandas as pd
import pytest

from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import EstimatorFacts
from firetower.tables.decisions import group_labels
from firetower.tables.reader import read_table
from firetower.tables.schema.editing import edit_schema
from firetower.tables.schema.inference import infer_schema
from tests.support.tables import completed, parsed, schema_of

TABLE = {
    "age": list(range(18, 82)),
    "sex": [1, 2] * 32,
    "region": ["north", "south", "east", None] * 16,
    "score": np.linspace(0, 1, 64),
    "label": ["no", "yes"] * 32,
}


def labelled(labels, **columns):
    return {"x": list(range(len(labels))), "label": labels, **columns}


def names(columns):
    return [column.name for column in columns]


@pytest.mark.parametrize(
    ("table", "options", "task", "classes"),
    [
        (labelled([1, 0, None]), {}, "binary", ("0", "1")),
        (labelled(["1", "0", "NA"]), {}, "binary", ("0", "1")),
        (labelled([0, 0]), {}, "binary", ("0", "1")),
        (labelled(["Yes", "No"]), {}, "binary", ("No", "Yes")),
        (labelled(["good", "bad"]), {"positive": "bad"}, "binary", ("good", "bad")),
        (labelled(["good"]), {"positive": "bad"}, "binary", ("good", "bad")),
        (labelled(["foo", "bar", "101"]), {}, "multiclass", ("101", "bar", "foo")),
        (labelled(["None", "Mild", "Bad"]), {}, "multiclass", ("Bad", "Mild", "None")),
        (labelled([10, 2, 1]), {"task": "multiclass"}, "multiclass", ("1", "2", "10")),
        (labelled(["a"]), {"classes": list("cab")}, "multiclass", ("c", "a", "b")),
        (labelled([0.5, 2, 3]), {}, "regression", ()),
        (labelled([1, 2, 3], prediction=[1.5, 2, 3]), {}, "regression", ()),
        (labelled(list(range(200))), {}, "regression", ()),
        ({"x": 1, "score": 0.5}, {}, "binary", ("0", "1")),
        ({"x": 1, "prediction": "High"}, {"positive_predictions": "High"}, "binary", ("0", "1")),
        ({"x": 1}, {}, None, ()),
    ],
)
def test_task_and_classes(table, options, task, classes):
    schema = schema_of(table, **options)
    assert (schema.task, schema.classes, names(schema.features)) == (task, classes, ["x"])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (labelled(["good", "bad"]), {}, "Set the option positive"),
        (labelled([1, 2, 3] * 9), {}, "classes or amounts"),
        (labelled(["EU", "NA", "AS"]), {}, "'NA', which may be a class"),
        (labelled(["yes", "Yes", "no"]), {}, "differ only in case"),
        (labelled(["yes", "no", "open"], score=[0, 1, 1]), {}, "single score"),
        (labelled([0, 1], prediction=[0.2, 0.7]), {}, "name it as the score"),
        (labelled([0.5, 1.5, 2]), {"favourable": 1}, "only a classifier"),
        ({"label": [0, 1]}, {}, "no features"),
        ([], {}, "no rows"),
        (TABLE, {"groups": "regoin"}, "groups: .* 'regoin'. Did you mean 'region'"),
        (TABLE, {"label": "labels"}, "Did you mean 'label'"),
        (TABLE, {"features": ["age", "label"], "label": "label"}, "both a feature"),
        (TABLE, {"positive": "Yes"}, "two classes"),
        (TABLE, {"threshold": 50}, "no probability"),
        (TABLE, {"favourable": "noo"}, "Did you mean 'no'"),
        (TABLE, {"default_label": "no"}, "needs label_delay"),
        (TABLE, {"default_label": 0, "label_delay": "1d"}, "one of the classes"),
        (TABLE, {"label_if": {"region": "North"}}, "Did you mean 'north'"),
        (TABLE, {"groups": {"age": [40, 30]}}, "must rise"),
        (TABLE, {"groups": {"region": [1]}}, "cannot have bands"),
        (TABLE, {"groups": {"sex": {"reference": 3}}}, "no group '3'"),
    ],
)
def test_asks_instead_of_guessing(table, options, message):
    with pytest.raises(InvalidInputError, match=message):
        schema_of(table, **options)


def test_limits_on_classes_and_groups():
    many = [f"v{at}" for at in range(1001)]
    with pytest.raises(TooLargeError, match="1,000 classes"):
        schema_of(labelled(many))
    with pytest.raises(TooLargeError, match="1,000 groups"):
        schema_of({"x": many}, groups="x")


def test_a_column_with_another_role_is_no_default_feature_but_a_group_is():
    table = TABLE | dict.fromkeys(["id", "w", "run", "Unnamed: 0"], tuple(range(64)))
    schema = schema_of(table, groups="sex", segments="region", weight="w", batch="run")
    assert names(schema.features) == ["age", "sex"]
    assert names(schema.context) == ["sex", "region"]


def test_a_feature_called_score_is_not_the_output():
    table = {"score": [300, 850], "label": [0, 1]}
    rows = parsed(table, schema_of(table, features="score")).rows
    assert (rows.features["score"].to_list(), rows.facts["logged"].any()) == ([300, 850], False)


def test_amounts_are_banded_and_codes_are_not():
    schema = schema_of(TABLE, groups=["age", "sex", "region"])
    rows = completed(TABLE, schema)
    age, sex, region = (dict(group_labels(rows, g).value_counts().rows()) for g in schema.groups)
    assert age == {"<30": 12, "30-50": 20, "50-65": 15, ">=65": 17}
    assert sex == {"1": 32, "2": 32}
    assert region["(missing)"] == 16


def test_no_automatic_band_is_empty_when_most_values_tie():
    table = {"debt": [0] * 90 + list(range(1, 12))}
    assert schema_of(table, groups="debt").groups[0].bands == (1,)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["01234", "90210"], "categorical"),
        (["1", "2"] * 30 + ["3+"], "categorical"),
        (["1.2.10", "1.3.11"], "categorical"),
        ([*map(str, range(60)), "unknown"], "numeric"),
        (["1", "#DIV/0!", "?"], "numeric"),
        ([None, None], "numeric"),
    ],
)
def test_kinds(values, kind):
    assert schema_of({"x": values}).features[0].kind == kind


def test_scores_by_class():
    table = labelled(["a", "b"], score_a=[0.5, 0.2], score_b=[0.3, 0.8], score_c=[0.2, 0])
    schema = schema_of(table)
    assert (schema.classes, names(schema.features)) == (("a", "b", "c"), ["x"])
    named = schema_of(table, score={"b": "score_a", "a": "score_b", "z": "score_c"})
    assert (named.classes, named.score) == (("b", "a", "z"), ("score_a", "score_b", "score_c"))
    binary = schema_of(labelled([0, 1], score_0=[0.9, 0.2], score_1=[0.1, 0.8]))
    assert (binary.score, names(binary.features)) == (("score_1",), ["x"])
    inputs = schema_of(labelled([0, 1], score_0=[3, 4], score_1=[5, 6]))
    assert names(inputs.features) == ["x", "score_0", "score_1"]


@pytest.mark.parametrize(
    ("own", "options", "rule"),
    [
        (None, {}, (0.5, False)),
        (None, {"positive": "no"}, (0.5, True)),
        (0.25, {}, (0.25, True)),
        (0.25, {"positive": "no"}, (0.75, False)),
        (0.25, {"threshold": 0.9}, (0.9, True)),
    ],
)
def test_the_estimator_settles_inputs_and_threshold(own, options, rule):
    facts = EstimatorFacts(
        task="binary",
        classes=("no", "yes"),
        features=("sex", "AGE"),
        categorical=("sex",),
        threshold=own,
    )
    schema = schema_of(TABLE, facts, **options)
    assert [(c.name, c.kind) for c in schema.features] == [
        ("sex", "categorical"),
        ("AGE", "numeric"),
    ]
    assert (schema.threshold, schema.threshold_inclusive) == rule


@pytest.mark.parametrize(
    ("values", "options", "warning"),
    [
        (["?", "a"], {}, "missing_values"),
        (["Male", "MALE"], {}, "two categories"),
        (["2020-01-01"], {}, "option timestamp"),
        ([f"c{at}" for at in range(200)], {}, "option id"),
        (["1", "2"] * 5 + ["many"], {}, "words such as 'many'"),
        ([1], {"timestamp": "amounts"}, "Did you mean 'amount'"),
    ],
)
def test_assumptions_are_warned_of(values, options, warning):
    (only,) = infer_schema(read_table({"amount": values}), Options.parse(options), None)[1]
    assert warning in only


def test_editing_equals_registering_with_those_options():
    schema = schema_of(TABLE, groups=["age", "sex"], threshold=0.2)
    rows = completed(TABLE, schema)
    groups = {"age": {"bands": [40], "reference": "<40"}, "sex": None}
    changes = {"groups": groups, "favourable": "no", "threshold": None, "label_delay": "2d"}
    assert edit_schema(schema, rows, changes) == schema_of(TABLE, **changes)
    assert edit_schema(schema, rows.slice(0, 9), {}) == schema
    for refused, message in [({"label": "x"}, "new version"), ({"groups": "region"}, "not among")]:
        with pytest.raises(InvalidInputError, match=message):
            edit_schema(schema, rows, refused)


def test_compas_gives_propublicas_counts(real_data):
    path = real_data / "compas_two_years.csv.gz"
    schema = schema_of(
        path,
        label="two_year_recid",
        score="decile_score",
        score_kind="rank",
        prediction="score_text",
        positive_predictions=["Medium", "High"],
        favourable="Low",
    )
    counts = completed(path, schema).facts.group_by("label", "prediction").len().sort("*")
    assert counts["len"].to_list() == [2681, 1282, 1216, 2035]
    assert (schema.favourable, schema.threshold) == (0, None)


@pytest.mark.slow
def test_bank_marketing_reads_as_pandas_reads_it(real_data):
    path = real_data / "bank-additional-full.csv.gz"
    frame = pd.read_csv(path, sep=";")
    rows = completed(path, schema_of(path, label="y"))
    assert rows.facts["label"].to_list() == (frame.pop("y") == "yes").tolist()
    assert rows.features.to_dict(as_series=False) == frame.to_dict("list")
