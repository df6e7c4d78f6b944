import gc
import tracemalloc
import weakref

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestRegressor

from firetower.store.models import lookup
from tests.support.stores import Handle, open_store

BUDGET = 40 << 20


@pytest.mark.slow
def test_forests_that_pack_well_stay_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(lookup, "_BASELINE_CACHE_BYTES", BUDGET)
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(1100, 2)), ["x", "label"])
    training, reference = rows[:1000], rows[1000:]
    # Its trees are all alike, so it packs into a small part of its size.
    forest = RandomForestRegressor(50, bootstrap=False, random_state=0)
    forest.fit(training[["x"]].to_pandas(), training["label"].to_numpy())
    with open_store(f"sqlite:///{tmp_path / 'store.db'}") as store:
        names = [Handle(store, reference, forest, name=f"m{n}").name for n in range(8)]
        catalog, kept, held = lookup.Catalog(), weakref.WeakSet(), []
        for name in names:
            with store.database.read() as connection:
                baseline = catalog.baseline(connection, lookup.find_version(connection, name, None))
            kept.add(baseline)
            tracemalloc.start()
            baseline.engine.contributions(reference)
            prepared = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            held.append(prepared + sum(own.nbytes for own in baseline.forest.arrays().values()))
    gc.collect()
    assert sum(held) > BUDGET >= len(kept) * max(held)
    assert len(kept) > 1
