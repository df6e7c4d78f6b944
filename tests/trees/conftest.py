import pytest

from tests.support.forests import flights_like, mixed_pipeline


@pytest.fixture(scope="session")
def fitted():
    """A pipeline with most kinds of step, its training table, and held-out rows."""
    table, late = flights_like(1200)
    return mixed_pipeline().fit(table[:600], late[:600]), table[:600], table[600:]
