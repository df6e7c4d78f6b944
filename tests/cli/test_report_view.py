import numpy as np
import polars as pl

from firetower import Monitor
from firetower_service.cli.output import MOST_ROWS
from firetower_service.cli.views.report import show_report


def table(rows, seed, shift=0.0):
    """By chance alone, a column of many categories is further from its reference than `age`."""
    rng = np.random.default_rng(seed)
    towns = {f"town{i}": rng.integers(0, 200, rows).astype(str) for i in range(MOST_ROWS + 5)}
    columns = {name: np.char.add("t", values) for name, values in towns.items()}
    return pl.DataFrame(columns | {"age": rng.normal(shift, 1, rows)})


def test_the_only_drifted_feature_leads_however_far_noise_moves_the_others(capsys):
    report = Monitor(table(2_000, 0)).report(table(1_000, 1, shift=0.4))
    assert [name for name, drift in report.drift.items() if drift.drifted] == ["age"]
    assert min(report.drift, key=lambda name: report.drift[name].jensen_shannon.value) == "age"
    show_report(report)
    lines = capsys.readouterr().out.splitlines()
    shown = [word for line in lines for word in line.split()[:1] if word in report.drift]
    assert shown == list(report.drift)[:MOST_ROWS]
    assert shown[0] == "age"


def test_the_favourable_rate_and_an_accuracy_just_short_of_one_are_shown(capsys):
    row = pl.int_range(3000)
    decided = (row % 1500 >= 240 - 135 * (row < 1500)).cast(int)
    rows = pl.select(
        x=row % 17,
        sex=pl.when(row < 1500).then(pl.lit("F")).otherwise(pl.lit("M")),
        score=0.2 + 0.6 * decided,
        label=decided + (row == 0),
    )
    show_report(Monitor(rows, features=["x"], groups=["sex"], favourable=0).report(rows))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["Accuracy", "0.99967"] in [line[:2] for line in lines]
    assert ["F", "1,500", "0.07"] in [line[:3] for line in lines]
