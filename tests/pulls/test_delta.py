"""Delta tables, whose commits may write old rows into new files."""

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from firetower.contract.errors import InvalidInputError
from tests.support.pulls import counts, stored
from tests.support.shoppers import shoppers


def append(path, table):
    write_deltalake(path, table, mode="append", partition_by=["region"])


def merge(path, table):
    merger = DeltaTable(path).merge(table, "a.basket = b.basket", "a", "b")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def test_rewritten_rows_without_ids_count_once_whether_or_not_they_were_read(model, tmp_path):
    first, second, third, fourth = (shoppers(20, seed).drop("id") for seed in range(4))
    append(tmp_path, first)
    append(tmp_path, second)
    assert counts(model.pull(tmp_path)) == (40, 0, {})
    DeltaTable(tmp_path).optimize.compact()
    assert counts(model.pull(tmp_path)) == (0, 0, {})

    append(tmp_path, third)
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).delete("age < 30")
    DeltaTable(tmp_path).update({"label": "1"}, predicate="age > 60")
    append(tmp_path, fourth)
    assert counts(model.pull(tmp_path)) == (40, 0, {})
    assert counts(model.pull(tmp_path)) == (0, 0, {})


def test_a_first_pull_that_ends_early_goes_on_after_a_compaction(client, model, tmp_path):
    for seed in range(3):
        append(tmp_path, shoppers(50, seed).drop("id"))
    with pytest.raises(KeyboardInterrupt):
        model.pull(tmp_path, progress=lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
    assert 0 < stored(client, model.name)[0] < 150
    DeltaTable(tmp_path).optimize.compact()
    model.pull(tmp_path)
    assert stored(client, model.name) == (150, 0)


def test_ids_tell_the_new_rows_of_a_merge_and_its_labels_arrive(model, tmp_path):
    table = shoppers(30)
    append(tmp_path, table.head(20).with_columns(label=pl.lit(None, pl.Int64)))
    model.pull(tmp_path)
    merge(tmp_path, table)
    assert counts(model.pull(tmp_path)) == (10, 20, {})
    assert model.wait().labels == 30


def vacuumed(path, table):
    append(path, table[20:])
    DeltaTable(path).optimize.compact()
    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)


def log_cleaned_up(path, table):
    append(path, table[20:])
    DeltaTable(path).optimize.compact()
    DeltaTable(path).create_checkpoint()
    for version in (0, 1):
        (path / "_delta_log" / f"{version:020}.json").unlink()


@pytest.mark.parametrize("change", [merge, vacuumed, log_cleaned_up])
@pytest.mark.parametrize("has_ids", [True, False])
def test_new_rows_mixed_with_old_ones_need_ids(client, model, tmp_path, change, has_ids):
    table = shoppers(30).drop([] if has_ids else ["id"])
    append(tmp_path, table.head(20))
    model.pull(tmp_path)
    change(tmp_path, table)
    if has_ids:
        assert counts(model.pull(tmp_path)) == (10, 20, {})
        return
    for _ in range(2):
        with pytest.raises(InvalidInputError, match="has no id column"):
            model.pull(tmp_path)
    assert model.pull(tmp_path, skip_bad=True).passed_over["file"] > 0
    assert stored(client, model.name) == (20, 0)


def test_a_table_within_a_folder_is_refused(model, tmp_path):
    append(tmp_path / "inner", shoppers(3))
    with pytest.raises(InvalidInputError, match="by its own address"):
        model.pull(tmp_path)
