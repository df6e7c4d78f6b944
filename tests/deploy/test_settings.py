"""The settings that Compose and the chart rely on."""

import pytest

from firetower.contract.errors import InvalidInputError
from firetower_workers.settings import Settings

TOKEN = "a-token-that-is-long-enough"


def test_a_secret_comes_from_its_file_unless_the_environment_has_it(monkeypatch, tmp_path):
    (tmp_path / "FIRETOWER_METRICS_TOKEN").write_text(f"{TOKEN}\n")
    monkeypatch.setenv("FIRETOWER_SECRETS_DIRS", str(tmp_path))
    assert Settings.load().metrics_token.get_secret_value() == TOKEN
    monkeypatch.setenv("FIRETOWER_METRICS_TOKEN", TOKEN.upper())
    assert Settings.load().metrics_token.get_secret_value() == TOKEN.upper()


@pytest.mark.parametrize(
    "variables",
    [
        {"SECRETS_DIRS": "/no/such/folder"},
        {"METRICS_TOKEN": "short"},
        {"METRICS_TOKEN": TOKEN, "ADMIN_TOKEN": TOKEN},
        {"PUBLIC_URL": "firetower.example.com"},
    ],
)
def test_a_wrong_setting_is_refused_by_name(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"FIRETOWER_{name}", value)
    with pytest.raises(InvalidInputError, match=next(iter(variables))):
        Settings.load()
