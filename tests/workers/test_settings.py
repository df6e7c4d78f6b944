import os

import pytest

from firetower.contract.errors import InvalidInputError
from firetower_workers.settings import Settings

BOTH = {"DATABASE_URL": "postgres://u:hunter2@db/x", "REDIS_URL": "redis://:hunter2@cache"}


@pytest.fixture
def load(monkeypatch):
    for name in [name for name in os.environ if name.startswith("FIRETOWER_")]:
        monkeypatch.delenv(name)

    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"FIRETOWER_{name}", str(value))
        return Settings.load()

    return load


def test_without_urls_everything_is_embedded_in_the_home_folder(load, tmp_path):
    settings = load(HOME=tmp_path, DATABASE_URL="", REDIS_URL="")
    assert (settings.embedded, settings.store_url) == (True, f"sqlite:///{tmp_path}/firetower.db")


def test_two_urls_select_postgresql_and_stay_out_of_the_repr(load):
    settings = load(**BOTH, ADMIN_TOKEN="hunter2-hunter2-hunter2\n", LOG_LEVEL="DEBUG")
    assert (settings.embedded, settings.store_url) == (False, "postgresql://u:hunter2@db/x")
    assert settings.admin_token.get_secret_value() == "hunter2-hunter2-hunter2"
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"DATABASE_URL": BOTH["DATABASE_URL"]}, "FIRETOWER_REDIS_URL is not"),
        ({"REDIS_URL": BOTH["REDIS_URL"]}, "FIRETOWER_DATABASE_URL is not"),
        (BOTH | {"DATABASE_URL": "mysql://u:hunter2@db"}, "FIRETOWER_DATABASE_URL: must start"),
        (BOTH | {"DATABASE_URL": "postgres://u:hunter2@db:port"}, "FIRETOWER_DATABASE_URL"),
        (BOTH | {"REDIS_URL": "hunter2@cache:6379"}, "FIRETOWER_REDIS_URL: must start"),
        (BOTH | {"REDIS_URL": "redis://:hunter2/x@cache"}, "FIRETOWER_REDIS_URL"),
        ({"ADMIN_TOKEN": "hunter2"}, "FIRETOWER_ADMIN_TOKEN: must be at least 16"),
        ({"MAX_BODY_BYTES": "lots"}, "FIRETOWER_MAX_BODY_BYTES"),
    ],
)
def test_a_refusal_names_the_variable_and_not_its_value(load, variables, named):
    with pytest.raises(InvalidInputError, match=named) as refusal:
        load(**variables)
    assert "hunter2" not in str(refusal.value)
