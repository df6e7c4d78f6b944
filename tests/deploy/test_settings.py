"""The settings that Compose and the chart rely on."""

import re

import pytest

from firetower.contract.errors import InvalidInputError
from firetower_workers.settings import Settings
from tests.deploy.programs import ROOT

TOKEN = "a-token-that-is-long-enough"


def test_every_variable_that_the_containers_get_is_a_setting():
    """The service would ignore a misspelt one."""
    files = ["Dockerfile", "docker-compose.yml", "compose/*", "helm/firetower/templates/*"]
    text = "".join(file.read_text() for pattern in files for file in ROOT.glob(pattern))
    unknown = set(re.findall(r"FIRETOWER_(\w+)", text)) - set(map(str.upper, Settings.model_fields))
    # Two are Compose's own, three the client's, and one says where other settings are.
    assert unknown == {"PORT", "CONCURRENCY", "TOKEN", "URL", "PULL_SOURCE", "SECRETS_DIRS"}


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
