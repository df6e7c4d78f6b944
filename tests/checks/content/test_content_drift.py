"""Texts and vectors in reports and incidents."""

from typing import Any

import numpy as np
import polars as pl
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from firetower import Monitor
from firetower.alerting.incidents.disclosure import public_incident
from tests.support.contents import DIMENSIONS, MIXING, spoilt, tickets

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def monitor() -> Monitor:
    return Monitor(tickets(1_500))


def moved(deviations: float, axis: int = -2) -> Any:
    return lambda vector: (vector + deviations * MIXING[axis]).tolist()


def test_ordinary_rows_have_not_drifted(monitor: Monitor) -> None:
    for table in (tickets(1_500), tickets(3_000, 1)):
        assert not any(drift.drifted for drift in monitor.report(table).drift.values())
    assert monitor.replay(tickets(5_000, 2)) == []


@pytest.mark.parametrize(
    ("column", "spoil", "figure", "words"),
    [
        ("body", None, "missing", "is missing"),
        ("body", " ", "empty", "is empty"),
        ("body", lambda text: f"<p>{text}</p>", "markup", "holds markup"),
        ("body", "секретный текст письма", "other_script", "another script than Latin"),
        ("body", "#### ???? 0000", "junk", "is junk"),
        ("body", lambda text: text[::-1].replace("a", "x").replace("e", "q"), "junk", "is junk"),
        ("body", lambda text: text + " cafÃ©", "junk", "is junk"),
        ("embedding", None, "missing", "is missing"),
        ("embedding", [0.0] * DIMENSIONS, "zero", "is all zeros"),
        ("embedding", lambda vector: vector[:5], "wrong_length", "another length than 24"),
        ("embedding", [], "wrong_length", "another length than 24"),
        ("embedding", lambda vector: [np.inf, *vector[1:]], "not_finite", "finite numbers"),
        ("embedding", lambda vector: [None, *vector[1:]], "not_finite", "finite numbers"),
    ],
)
def test_a_fault_is_named_once_with_its_rows(
    monitor: Monitor, column: str, spoil: Any, figure: str, words: str
) -> None:
    table = spoilt(tickets(600, 3), column, spoil)
    drift = monitor.report(table, checks=["drift"]).drift[column]
    assert drift.drifted
    assert drift.content
    assert [name for name, own in drift.content.figures.items() if own.drifted] == [figure]
    truth = table["id"].str.starts_with("bad").mean()
    assert drift.content.figures[figure].share.value == pytest.approx(truth, abs=0.02)

    (incident,) = monitor.replay(table)
    assert (incident.kind, incident.subject) == ("data_quality", column)
    assert incident.severity == "warning"
    assert words in public_incident(incident).summary
    assert incident.examples
    assert all(id.startswith("bad") for id in incident.examples)


@pytest.mark.parametrize(
    ("column", "spoil", "share", "words"),
    [
        ("embedding", moved(1), 1.0, "along one direction"),
        ("embedding", moved(6), 0.1, "new or growing cluster"),
        ("embedding", lambda vector: [3 * x for x in vector], 1.0, "large norm"),
        ("embedding", [1.5] * DIMENSIONS, 0.3, "one and the same vector"),
        ("body", lambda text: " ".join(text.split()[:4]), 0.5, "characters long"),
        ("body", lambda text: text[:-6] + "wxyzzy", 0.6, "never had"),
        ("body", tickets(9)["body"][2], 0.3, "one and the same text"),
    ],
)
def test_drift_is_described(
    monitor: Monitor, column: str, spoil: Any, share: float, words: str
) -> None:
    table = spoilt(tickets(1_500, 4), column, spoil, share)
    assert monitor.report(table, checks=["drift"]).drift[column].drifted
    (incident,) = monitor.replay(table)
    assert (incident.kind, incident.subject) == ("data_drift", column)
    assert words in incident.summary
    assert np.mean([id.startswith("bad") for id in incident.examples]) >= 0.7
    assert not any(word in incident.model_dump_json() for word in table["body"][0].split())


def test_the_shift_is_the_mahalanobis_distance(monitor: Monitor) -> None:
    for axis in (0, -1):
        table = spoilt(tickets(2_000, 5), "embedding", moved(2, axis), 1.0)
        content = monitor.report(table, checks=["drift"]).drift["embedding"].content
        assert content
        assert content.shift
        assert content.shift.value == pytest.approx(2, rel=0.15)


def test_a_change_that_ends_is_resolved(monitor: Monitor) -> None:
    changed = spoilt(tickets(500, 6), "embedding", moved(2), 1.0)
    (incident,) = monitor.replay(pl.concat([changed, tickets(5_000, 7, first=500)]))
    assert incident.resolved_at


def test_one_large_batch_shows_a_shift(monitor: Monitor) -> None:
    table = tickets(2_000, 8).with_columns(timestamp=pl.lit(1_800_000_000, pl.Int64))
    later = tickets(60, 9).with_columns(timestamp=1_800_000_060 + pl.int_range(60))
    assert monitor.replay(pl.concat([table.sort("score"), later])) == []
    (incident,) = monitor.replay(pl.concat([spoilt(table, "embedding", moved(0.6), 1.0), later]))
    assert incident.subject == "embedding"


def test_a_fault_that_changes_decisions_pages(monitor: Monitor) -> None:
    table = spoilt(tickets(600, 3), "embedding", [0.0] * DIMENSIONS, 1.0).with_columns(score=0.1)
    incident = next(i for i in monitor.replay(table.drop("label")) if i.kind == "data_quality")
    assert incident.severity == "critical"
    assert "of decisions" in incident.summary


def test_a_daily_cycle_of_the_reference_is_no_drift() -> None:
    def cyclic(rows: int, seed: int, first: int) -> pl.DataFrame:
        table = tickets(rows, seed, first)
        phase = np.sin(2 * np.pi * table["timestamp"].to_numpy() / 86_400)
        vectors = np.array(table["embedding"].to_list()) + phase[:, None] * MIXING[5]
        return table.with_columns(embedding=pl.Series(vectors)).drop("body")

    assert Monitor(cyclic(7_200, 0, 0)).replay(cyclic(10_000, 1, 7_200)) == []


def test_watch_leaves_out_drift_but_not_faults() -> None:
    monitor = Monitor(tickets(500), watch={"embedding": False})
    table = spoilt(tickets(600, 4), "embedding", moved(3), 1.0)
    assert monitor.replay(table) == []
    assert monitor.report(table, checks=["drift"]).drift["embedding"].drifted is None
    assert [i.kind for i in monitor.replay(spoilt(table, "embedding", None))] == ["data_quality"]


@pytest.mark.parametrize("rows", [1, 12, 60])
@pytest.mark.parametrize(
    "spoil", [None, [0.0] * DIMENSIONS, [1.0] * DIMENSIONS, [1e30] * DIMENSIONS]
)
def test_an_odd_reference_fails_no_check(rows: int, spoil: Any) -> None:
    reference = pl.concat([tickets(1, 9), spoilt(tickets(rows), "embedding", spoil, 1.0)])
    reference = spoilt(reference, "body", None, 1.0).select("id", "body", "embedding")
    monitor = Monitor(reference, text="body", vectors="embedding")
    for table in (reference, tickets(100, 1)):
        report = monitor.report(table, distributions=True)
        assert [check for check in report.checks.values() if check.state == "failed"] == []
        assert "NaN" not in report.model_dump_json()
    assert not any(drift.drifted for drift in monitor.report(reference).drift.values())


def test_a_pipeline_gets_the_text_itself() -> None:
    training, reference, live = (tickets(300, seed).drop("score").to_pandas() for seed in range(3))
    steps = ColumnTransformer(
        [("words", TfidfVectorizer(), "body"), ("age", "passthrough", ["age"])]
    )
    pipeline = make_pipeline(steps, LogisticRegression(C=100, solver="liblinear"))
    pipeline.fit(training[["body", "age"]], training["label"])
    monitor = Monitor(reference, pipeline)
    assert [column.kind for column in monitor.schema.features] == ["text", "numeric"]
    performance = monitor.report(live, checks=["performance"]).performance
    assert performance
    assert performance.accuracy
    assert performance.accuracy.value == pytest.approx(
        pipeline.score(live[["body", "age"]], live["label"])
    )
