"""One file of settings, as a user takes it through the commands, the client and HTTP."""

from io import StringIO
from pathlib import Path

import pytest

from firetower import Client
from firetower.contract.errors import ForbiddenError
from tests.support.service import succeeded
from tests.support.shoppers import shoppers


def test_a_file_is_registered_applied_and_written_again(firetower, model_name, monkeypatch):
    file = Path("firetower.yaml")
    head = f"models:\n  {model_name}:\n    features: [age, basket]\n"
    file.write_text(head + "    threshold: 0.4\n    muted: [age]\n")
    assert "firetower.yaml: " in firetower("apply firetower.yaml --dry-run", code=1).err
    firetower(f"register {model_name} reference.csv --options firetower.yaml")
    assert "No changes" in firetower("apply firetower.yaml --check").out

    file.write_text(head + "    threshold: 0.3\n    retention: 9000d\n")
    shown = firetower("apply firetower.yaml --dry-run").out
    assert f"{model_name} version 1: threshold\n- threshold: 0.4\n+ threshold: 0.3\n" in shown
    assert "muted, back to its default\n- muted: [age]\n" in shown
    assert shown.endswith("Would change 3 settings.\n")
    monkeypatch.setattr("sys.stdin", StringIO())
    assert "--yes" in firetower("apply firetower.yaml", code=1).err
    assert firetower("apply firetower.yaml --check", code=3).out == shown
    assert firetower("apply firetower.yaml --yes").out == shown.replace("Would change", "Changed")
    assert firetower("apply firetower.yaml --json").json()["changes"] == []

    assert firetower(f"dump-settings {model_name}").out.startswith(f"models:\n  {model_name}:\n")
    firetower("dump-settings --output all.yaml")
    firetower("apply all.yaml --check")
    firetower(f"settings {model_name} --options all.yaml")
    firetower(f"log {model_name} log.csv --wait")
    local = f"--reference reference.csv --current log.csv --options all.yaml#{model_name} --json"
    served = firetower(f"report {model_name} --json").json()["performance"]["recall"]
    assert firetower(f"report {local}").json()["performance"]["recall"] == pytest.approx(served)


def test_a_token_reaches_only_what_it_may(shared_service, model_name):
    api, other = shared_service, f"{model_name}-other"
    for name in (model_name, other):
        api.register(name, shoppers(200))
    reader = Client(api.url, api.create_token(f"{other}-read", "read"))
    owner = Client(api.url, api.create_token(f"{other}-admin", "admin", model=model_name))
    own, foreign = ({"models": {name: {"threshold": 0.2}}} for name in (model_name, other))
    assert other in reader.apply(own, dry_run=True).unlisted
    for refused in (
        lambda: reader.apply(own),
        lambda: owner.apply(foreign),
        lambda: owner.apply(foreign, dry_run=True),
        lambda: owner.dump_settings(other),
    ):
        with pytest.raises(ForbiddenError):
            refused()
    applied = owner.apply(own)
    assert ([change.after for change in applied.changes], applied.unlisted) == ([0.2], [])
    assert owner.dump_settings() == f"models:\n  {model_name}:\n    threshold: 0.2\n"


def test_http_registers_from_the_file_and_serves_the_schema(firetower, shared_service, model_name):
    http, text = (
        shared_service.http,
        f"models: {{{model_name}: {{versions: {{b: {{muted: age}}}}}}}}",
    )
    files = {"reference": Path("reference.csv").read_bytes(), "options": text}
    info = succeeded(http.post(f"/api/v1/models/{model_name}/versions?version=b", files=files))
    assert info["columns"]["options"]["muted"] == ["age"]
    described = succeeded(http.get("/api/v1/settings"))
    assert succeeded(http.put("/api/v1/settings", json=described))["changes"] == []
    served = http.get("/api/v1/settings/schema.json", headers={"Authorization": ""})
    assert served.json() == firetower("settings-schema").json()
