"""docker-compose.yml and the Dockerfile, as far as they can be checked by reading."""

import os
import re
import tomllib

import pytest

from tests.deploy.compose_stack import compose_config
from tests.deploy.programs import ROOT, run


@pytest.fixture(scope="module")
def services():
    return compose_config()["services"]


def test_images_are_pinned_ports_are_on_loopback_and_servers_have_health_checks(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}, name
        assert "healthcheck" in service or name in ("secrets", "demo", "pull", "pull-labels")
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or (ROOT / volume["source"]).exists()


def test_no_secret_is_in_the_file_and_each_reaches_only_those_who_need_it(services):
    holders = {}
    for name, service in services.items():
        for variable, value in service.get("environment", {}).items():
            assert not (re.search("(PASSWORD|TOKEN|SECRET)$", variable) and value), variable
        for volume in service.get("volumes", ()):
            if volume["source"].endswith("-secret") and name != "secrets":
                holders.setdefault(volume["source"], set()).add(name)
    assert holders == {
        "admin-secret": {"service", "demo"},
        "metrics-secret": {"service", "prometheus"},
        "postgres-secret": {"service", "worker", "postgres"},
        "redis-secret": {"service", "worker", "redis"},
        "grafana-secret": {"grafana"},
    }


def test_secrets_differ_between_stacks_and_stay_across_restarts(tmp_path):
    def generate(folder):
        for name in ("admin", "metrics", "postgres", "redis", "grafana"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        run("sh", "compose/generate-secrets.sh", folder)
        return [file.read_text() for file in sorted(folder.glob("*/*"))]

    first, other = generate(tmp_path / "first"), generate(tmp_path / "other")
    assert len({*first, *other}) == 16
    assert generate(tmp_path / "first") == first


def test_a_token_in_dot_env_is_the_one_in_its_file_until_it_is_removed(tmp_path):
    names = {"admin": "FIRETOWER_ADMIN_TOKEN", "metrics": "FIRETOWER_METRICS_TOKEN"}
    for name in (*names, "postgres", "redis", "grafana"):
        (tmp_path / name).mkdir()

    def start(ending):
        lines = [f"{name}={folder}-{ending}\r\n" for folder, name in names.items() if ending]
        services = compose_config("".join(lines), FIRETOWER_ADMIN_TOKEN="of-the-shell")["services"]
        given = services["secrets"].get("environment", {}) | {"PATH": os.environ["PATH"]}
        run("sh", "compose/generate-secrets.sh", tmp_path, env=given)
        files = {name: (tmp_path / folder / name).read_text() for folder, name in names.items()}
        for name, token in files.items():
            assert services["service"]["environment"].get(name, token) == token
            assert not services["worker"]["environment"].get(name)
        return list(files.values())

    generated = start(None)
    assert start("first") == ["admin-first", "metrics-first"]
    assert start("second") == ["admin-second", "metrics-second"]
    assert start(None) == generated


def test_the_image_copies_only_what_the_context_holds_and_never_runs_as_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    lines = re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE)
    copied = {name for line in lines for name in line.split()}
    assert copied == set(re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)
    stages = {stage.split()[2]: stage for stage in dockerfile.split("\nFROM ")[1:]}
    assert all("\nUSER 10001" in stages[name] for name in ("firetower", "mlflow"))


def test_the_image_has_every_model_library_and_driver_at_a_pinned_version():
    dockerfile = (ROOT / "Dockerfile").read_text()
    lines = re.findall(r"pip install .*constraints\.txt (.*)", dockerfile)
    installed = {name for line in lines for name in re.findall(r"[\w-]+", line)}
    pinned = re.findall(r"^([\w-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert installed <= set(pinned)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [needs for name, needs in project["optional-dependencies"].items() if name != "dev"]
    libraries = {re.match(r"[\w-]+", need)[0] for needs in extras for need in needs}
    assert libraries <= {name.removesuffix("-cpu") for name in installed}
