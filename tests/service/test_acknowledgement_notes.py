"""Notes on incidents, through HTTP, the client and the command line."""

import polars as pl
import pytest
from typer.testing import CliRunner

from firetower import Client
from firetower.alerting.incidents import history
from firetower.contract.errors import ConflictError, InvalidInputError
from firetower_service.cli import app
from tests.support import loans


@pytest.fixture
def model(shared_service, model_name):
    shared_service.register(model_name, loans.reference(), **loans.OPTIONS)
    shared_service.log(model_name, loans.loans(400).with_columns(pl.col("income") + 9))
    shared_service.wait(model_name)
    return Client(shared_service.url, shared_service.token).model(model_name)


def notes(model, id):
    [incident] = (each for each in model.incidents() if each.id == id)
    return [(each.by, each.note) for each in incident.history if each.event == "acknowledged"]


def test_each_new_note_is_kept_once(shared_service, model, monkeypatch):
    id = model.incidents()[0].id
    assert shared_service.call("POST", model.name, f"/incidents/{id}/acknowledge").is_success
    for note in ("The feed is late.", "The feed is late.", ""):
        model.acknowledge(id, note)
    reach = {"FIRETOWER_URL": shared_service.url, "FIRETOWER_TOKEN": shared_service.token}
    CliRunner().invoke(app, ["acknowledge", model.name, id, "--note", "[b]Mended"], env=reach)
    assert notes(model, id) == [
        ("admin", note) for note in (None, "The feed is late.", "[b]Mended")
    ]
    assert "[b]Mended" in CliRunner().invoke(app, ["incidents", model.name], env=reach).output

    with pytest.raises(InvalidInputError, match="control characters"):
        model.acknowledge(id, "\x1b[2J")
    monkeypatch.setattr(history, "MOST_NOTES", 3)
    with pytest.raises(ConflictError, match="at most 3"):
        model.acknowledge(id, "One more")


def test_erasure_takes_ids_out_of_a_note_even_if_the_version_never_logged_them(model):
    id = model.incidents()[0].id
    model.acknowledge(id, "See loan-17, loan-170 and elsewhere-1.")
    model.erase(["elsewhere-1"])
    assert notes(model, id) == [("admin", "See loan-17, loan-170 and (erased).")]
    model.erase(["loan-17"])
    assert notes(model, id) == [("admin", "See (erased), loan-170 and (erased).")]
