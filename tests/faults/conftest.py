import pytest

from tests.support.fault_trial import undisturbed
from tests.support.servers import skip_without_servers


@pytest.fixture(scope="session")
def expected(tmp_path_factory):
    """Computed first, which also spares the processes under test their kernels' compilation."""
    skip_without_servers()
    return undisturbed(tmp_path_factory.mktemp("undisturbed"))
