import pytest
from sklearn.ensemble import RandomForestClassifier

from firetower import Monitor
from tests.support.forests import flights_like, mixed_pipeline


@pytest.fixture(scope="package")
def forest():
    model = RandomForestClassifier(20, min_samples_leaf=4, max_depth=7, random_state=0)
    return mixed_pipeline(model).fit(*flights_like(1500))


@pytest.fixture(scope="package")
def reference():
    table, late = flights_like(500, seed=1)
    return table.assign(label=late)


@pytest.fixture(scope="package")
def monitor(forest, reference):
    return Monitor(reference, forest)
