"""Whatever a page prints as a condition can be searched, and selects the same rows."""

import re
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from firetower import Monitor
from firetower.checks.concept_drift.expectation.labelled_reference import labelled_reference
from firetower.checks.concept_drift.segments.rules import Cutter, rule_holds, rule_text
from firetower.checks.segments.values import segment_columns
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.search import Condition
from firetower.inspection.condition_text import condition_text
from firetower.inspection.conditions import clauses_of, rows_meeting, searchable_columns
from firetower.inspection.explaining import whole_rules
from firetower.inspection.lookups import engine_of
from firetower.xray.axes import cut_axis
from firetower.xray.small_tree import Region

ROWS = 600
TEAMS = ["R and D", "a, b", "<5", 'say "hi"', "x = y", "(odd", "in {it}", "北", "missing", "or"]
AWKWARD = "debt > income (and more)"
FEATURES = ["debt", AWKWARD, "tenths", "region", "team", "town", "opened"]
MARCH = datetime(2024, 3, 1, tzinfo=UTC)
debt, region, opened = pl.col("debt"), pl.col("region"), pl.col("opened")


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)

    def gappy(values):
        return pl.Series(values).scatter(random.choice(ROWS, 40, replace=False), None)

    return pl.DataFrame(
        {
            "debt": gappy(random.integers(0, 80, ROWS).astype(float)),
            AWKWARD: random.normal(size=ROWS) * 1e-3,
            "tenths": (random.integers(0, 6, ROWS) / 10).astype(np.float32).astype(float),
            "region": gappy(random.choice(["east", "west", "north"], ROWS)),
            "team": random.choice(TEAMS, ROWS),
            "town": gappy([f"town {n}" for n in random.zipf(1.2, ROWS) % 150]),
            "opened": [MARCH + timedelta(hours=int(n)) for n in random.integers(0, 900, ROWS)],
            "age": gappy(random.uniform(18, 80, ROWS)),
            "shop": random.choice(["web", "high street"], ROWS),
            "member": random.random(ROWS) < 0.5,
            "score": random.random(ROWS),
            "label": random.integers(0, 2, ROWS),
        }
    )


@pytest.fixture(scope="module")
def baseline(table):
    segments = ["shop", "member", "town", "team", "tenths", "opened"]
    return Monitor(table, features=FEATURES, groups=["age"], segments=segments).baseline


def found(baseline, condition, rows=None):
    clauses = clauses_of([condition], searchable_columns(baseline.schema))
    return rows_meeting(baseline, baseline.reference if rows is None else rows, clauses).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("region = east and debt <= 44", (region == "east") & (debt <= 44)),
        ("region=east AND debt≤44", (region == "east") & (debt <= 44)),
        ("20 < debt <= 44", debt.is_between(20, 44, "right")),
        ("44 >= debt", debt <= 44),
        ("debt < 5 or debt > 70 and region = west", (debt < 5) | (debt > 70) & (region == "west")),
        ("(debt < 5 or missing) and region != west", debt.fill_null(0).lt(5) & (region != "west")),
        ("region in {east, west} ", region.is_in(["east", "west"])),
        ("region is missing", region.is_null()),
        ("team = R and D and debt > 9", (pl.col("team") == "R and D") & (debt > 9)),
        ("team = missing", pl.col("team") == "missing"),
        ("opened >= 2024-03-20", opened >= MARCH + timedelta(19)),
        ("opened = 2024-03-02", opened.dt.date() == (MARCH + timedelta(1)).date()),
        ("opened < 2024-03-02T02:00+02:00", opened < MARCH + timedelta(1)),
        ("shop = high street", pl.col("shop") == "high street"),
        ("member = true", pl.col("member")),
        ("age = 30-50", pl.col("age").is_between(30, 50, "left")),
        ("score > 0.9", pl.col("score") > 0.9),
    ],
)
def test_what_people_type(baseline, table, text, expected):
    wanted = table.select(expected.fill_null(False)).to_series()
    assert 0 < wanted.sum() < ROWS
    assert found(baseline, text) == wanted.to_list()


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("debt", "Write conditions such as"),
        ("debt <=", "ends too soon"),
        ("(debt > 1", "ends too soon"),
        ("debt > soon", "'debt' takes a number"),
        ("opened > soon", "takes a date"),
        ("region > east", "no order"),
        ("dept > 1", "debt"),
        ("town in {town 1, … 31 more}", "cut short"),
        ("(" * 11 + "debt > 1" + ")" * 11, "at most 10 deep"),
        ("debt > 1 and " * 800 + "debt > 1", "10,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_names_the_mend(baseline, text, refusal):
    with pytest.raises(InvalidInputError, match=refusal):
        found(baseline, text)


WORDS = [*FEATURES, *TEAMS, *'( ) { } [ , " < <= = != 1 1e999 nan in not is and or always'.split()]  # noqa: SIM905


@given(st.randoms(use_true_random=False))
def test_any_text_is_read_or_refused(baseline, random):
    for _ in range(40):
        text = random.choice(["", " ", " "]).join(random.choices(WORDS, k=random.randint(0, 7)))
        try:
            assert len(found(baseline, random.choice(["", "debt ", "team "]) + text)) == ROWS
        except InvalidInputError as refusal:
            assert "validation error" not in str(refusal)  # noqa: PT017 - either outcome is right


@given(st.integers(0, 2**32))
def test_the_xrays_rules(baseline, seed):
    random = np.random.default_rng(seed)
    cut = [cut_axis(own, own.name == "opened") for own in baseline.reference.features]
    axes, codes = [axis for axis, _ in cut], np.stack([own for _, own in cut])
    bins = {}
    for index, axis in enumerate(axes):
        chosen = random.random(axis.size) < random.random()
        if axis.numeric:
            first, places = random.integers(count := len(axis.ranked())), np.arange(count)
            chosen[:count] = (first <= places) & (places <= first + random.choice([0, 2, count]))
        bins[index] = chosen
    several = [tuple(random.choice(len(axes), 3, replace=False)) for _ in range(3)]
    for indices in [*((index,) for index in bins), *several]:
        region = Region({index: bins[index] for index in indices})
        if all(own.any() and not own.all() for own in region.bins.values()):
            text = region.text(axes)
            assert found(baseline, text) == region.holds(codes).tolist(), text


def test_the_segments_of_concept_drift_as_text_and_as_the_search_page_repeats_them(baseline):
    reference, random = labelled_reference(baseline), np.random.default_rng(0)
    singles = [c for at in range(len(reference.features)) for c in Cutter(reference, at).singles()]
    assert {single.terms["feature"] for single in singles} == set(FEATURES)
    pairs = [tuple(singles[at] for at in random.choice(len(singles), 2)) for _ in range(100)]
    for rule in [*((single,) for single in singles), *pairs]:
        inside = rule_holds(rule, reference.codes).tolist()
        chips = (
            condition_text(Condition.parse(c.terms), temporal=c.terms["feature"] == "opened")
            for c in rule
        )
        for text in (rule_text(rule), " and ".join(chips)):
            assert found(baseline, text, reference.rows) == inside, text


@pytest.mark.parametrize(
    ("value", "spelling"),
    [
        (lambda n: date(1965, 1, 1) + timedelta(20 * n), r"19\d\d-\d\d-\d\d "),
        (lambda n: MARCH + timedelta(seconds=n // 100), "2024-03-01 "),
        (lambda n: MARCH + timedelta(microseconds=1_234_567 * n), "2024-03-01 "),
        (lambda n: time(n // 25, n % 25), r" \d\d:\d\d"),
    ],
    ids=["days", "seconds", "microseconds", "times of day"],
)
def test_concept_drift_spells_a_date_as_a_date_that_can_be_searched(table, value, spelling):
    dated = table.select("score", "label", opened=pl.Series(map(value, range(ROWS))))
    baseline = Monitor(dated, features=["opened"]).baseline
    reference = labelled_reference(baseline)
    _, *ranges = Cutter(reference, 0).singles()
    assert len(ranges) > 5
    for condition in ranges:
        assert re.search(spelling, condition.text)
        assert not re.search(r"(?<![.\d])\d{5}", condition.text)
        inside = condition.holds(reference.codes).tolist()
        assert found(baseline, condition.text, reference.rows) == inside, condition.text


@pytest.mark.parametrize("unit", [1.15078, 0.1, -1 / 3, 1e-7 / 3, float(np.float32(0.7))])
@pytest.mark.parametrize("levels", [6, 30])
def test_concept_drift_spells_no_more_digits_than_select_its_rows(table, unit, levels):
    wind = np.random.default_rng(0).binomial(levels, 0.6, ROWS) * unit
    baseline = Monitor(table.select("score", "label", wind=wind), features=["wind"]).baseline
    reference = labelled_reference(baseline)
    _, *ranges = Cutter(reference, 0).singles()
    assert len(ranges) > 5
    for condition in ranges:
        assert not re.search(r"[1-9]\d{7}", condition.text.replace(".", ""))
        inside = condition.holds(reference.codes).tolist()
        assert found(baseline, condition.text, reference.rows) == inside, condition.text
        above, at_most = (condition.terms.get(side) for side in ("above", "at_most"))
        assert [
            (above is None or own > above) and (at_most is None or own <= at_most) for own in wind
        ] == inside


def test_each_value_of_a_registered_segment(baseline):
    for column in segment_columns(baseline):
        for code, value in enumerate(column.values):
            text = f"{column.name} = {value}"
            assert found(baseline, text) == (column.reference_codes == code).tolist(), text


@pytest.mark.slow
@pytest.mark.parametrize("encoding", [OneHotEncoder(sparse_output=False), OrdinalEncoder()])
def test_each_trees_rule_selects_the_rows_of_its_leaf(table, encoding):
    categories = ["region", "team", "town"]
    inputs = table[FEATURES].with_columns(
        pl.col(categories).fill_null("none"), opened.dt.epoch("s")
    )
    inputs = inputs.to_pandas()
    encoder = make_column_transformer((encoding, categories), remainder="passthrough")
    forest = RandomForestClassifier(6, max_depth=6, random_state=0)
    pipeline = make_pipeline(encoder, forest).fit(inputs, table["label"].to_numpy())
    monitor = Monitor(inputs, pipeline, allow_training_reference=True)
    baseline, leaves = monitor.baseline, forest.apply(encoder.transform(inputs))
    cut_short = 0
    for row in range(0, ROWS, 30):
        whole = whole_rules(baseline, baseline.reference.slice(row, row + 1), list(range(6)))
        for path in monitor.explain(inputs.iloc[[row]]).paths:
            together = (leaves[:, path.tree] == leaves[row, path.tree]).tolist()
            assert found(baseline, whole[path.tree]) == together, whole[path.tree]
            cut_short += "…" in path.rule
            assert "…" in path.rule or found(baseline, path.rule) == together, path.rule
    assert cut_short or isinstance(encoding, OneHotEncoder)


def test_a_rule_on_a_date_is_written_and_searched_as_a_date(table):
    inputs = table.select("opened").to_pandas()
    late = table.select(opened.dt.day() > 20).to_series().to_numpy()
    dated = Monitor(inputs.assign(score=0.1 + 0.8 * late))
    explanation = dated.explain(inputs.iloc[[0]])
    assert explanation.contributions[0].value == f"{table['opened'][0]:%Y-%m-%d %H:%M}"
    leaves = engine_of(dated.baseline).leaves(dated.baseline.reference.features)
    for path in explanation.paths[:5]:
        together = leaves[:, path.tree] == leaves[0, path.tree]
        assert "2024-0" in path.rule
        assert found(dated.baseline, path.rule) == together.tolist(), path.rule
