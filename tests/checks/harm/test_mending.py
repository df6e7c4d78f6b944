import numpy as np
import polars as pl
import pytest
from scipy import stats

from firetower.checks.harm.mending import Weighted, mended, refilled, remapped, restored


def column(values):
    values = pl.Series("x", values, nan_to_null=True)
    return Weighted(values, np.ones(len(values)))


@pytest.mark.parametrize("seed", range(5))
def test_any_mix_of_faults_gets_the_usual_distribution_and_share_of_missing_values(seed):
    rng = np.random.default_rng(seed)
    usual, live = rng.gamma(2, size=3_000), 100 * rng.gamma(2, size=600)
    usual[rng.random(3_000) < rng.random() / 2] = np.nan
    live[rng.random(600) < rng.random()] = 7
    live[rng.random(600) < rng.random() * 0.8] = np.nan
    found = mended(column(live), column(usual))
    assert found.null_count() / 600 == pytest.approx(np.isnan(usual).mean(), abs=0.01)
    assert stats.ks_2samp(found.drop_nulls(), usual[~np.isnan(usual)]).statistic < 0.04
    assert found.equals(mended(column(live), column(usual)))


def test_a_change_of_unit_is_undone_and_usual_values_stay():
    values = np.random.default_rng(0).normal(size=500).round(1)
    assert np.array_equal(mended(column(values * 100 + 3), column(values)), values)


def test_a_stuck_column_gets_values_that_do_not_follow_the_order_of_rows():
    found = remapped(column(np.zeros(200)), column(np.arange(1_000.0))).to_numpy()
    assert abs(stats.spearmanr(found, np.arange(200)).statistic) < 0.05
    assert stats.kstest(found / 1_000, "uniform").statistic < 0.01


def test_only_surplus_and_unseen_categories_change():
    usual, live = column(["a", "b", "c", "d"] * 500), column(["a", "a", "b", "?"] * 100)
    found = mended(live, usual)
    assert dict(found.value_counts().rows()) == pytest.approx(dict.fromkeys("abcd", 100), abs=2)
    assert (found != live.values).sum() == pytest.approx(200, abs=2)


def test_chance_alone_changes_few_of_many_rare_categories():
    usual, live = np.split(np.random.default_rng(1).integers(150, size=5_200).astype(str), [5_000])
    assert (mended(column(live), column(usual)) != pl.Series(live)).mean() < 0.05


def test_weights_choose_the_usual_values_and_only_faulty_rows_get_them():
    usual = Weighted(pl.Series([1.0, 2.0, 3.0]), np.array([0.0, 3.0, 1.0]))
    found = refilled(column(np.full(8, 9.0)), usual, np.arange(8) >= 4).to_list()
    assert (found[:4], sorted(found[4:])) == ([9] * 4, [2, 2, 2, 3])


def test_a_renamed_category_gets_its_name_back():
    usual, live = column(["a", "b", "c"] * 100), column(["a", "B", "c"] * 50)
    found = restored(live, usual, is_faulty=lambda values: (values == "B").to_numpy(), surplus=1)
    assert found.to_list() == ["a", "b", "c"] * 50
