"""Acting from the pages, in a Chromium without JavaScript, behind a proxy that adds a path."""

import re

import polars as pl
import pytest

from firetower import Client
from firetower_service.auth.authenticator import RULES
from firetower_service.pages.actions.routers import ACTION_ROUTERS
from tests.support import loans
from tests.support.browsing import PHONE, click, open_session
from tests.support.pages import visitor
from tests.support.proxy import path_proxy
from tests.support.service import Api

MARKUP = '<i>late</i> "feed" & 北'


@pytest.fixture(scope="module")
def proxy(shared_service):
    with path_proxy() as proxy:
        proxy.ports += [shared_service.http.base_url.port] * 2
        yield proxy.url


@pytest.fixture
def model(shared_service, model_name):
    shared_service.register(model_name, loans.reference(), **loans.OPTIONS)
    return Client(shared_service.url, shared_service.token).model(model_name)


@pytest.fixture
def drifted(shared_service, model):
    shared_service.log(model.name, loans.loans(400).with_columns(pl.col("income") + 9))
    shared_service.wait(model.name)
    return next(each for each in model.incidents() if each.subject == "income")


@pytest.fixture(scope="module")
def visit(chromium, proxy, shared_service):
    with chromium.new_context(java_script_enabled=False, viewport=PHONE) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()

        def opened(path, token=shared_service.token):
            open_session(page, proxy, token)
            page.goto(proxy + path)
            return page

        yield opened


def options(model):
    return model.info().columns.options


def test_from_an_incident_to_a_note_a_window_and_a_mute(visit, model, drifted, shared_service):
    page = visit(f"/models/{model.name}/incidents/{drifted.id}")
    incident = page.url
    page.get_by_label("Note").fill("a\x1bb")
    assert "control characters" in click(page, "Acknowledge")
    assert page.get_by_label("Note").input_value() == "a\x1bb"
    page.get_by_label("Note").fill(MARKUP)
    assert f"Acknowledged by admin\n\n{MARKUP}" in click(page, "Acknowledge")

    click(page, "Hold back messages", "link")
    page.get_by_label("Duration").fill("soon")
    page.get_by_label("Note").fill(MARKUP)
    assert "duration" in click(page, "Open the window")
    assert page.get_by_role("alert").count()
    page.get_by_label("Duration").fill("90m")
    assert MARKUP in click(page, "Open the window")

    def windows():
        return shared_service.http.get(f"/api/v1/maintenance?model={model.name}").json()["windows"]

    assert [(w["kinds"], w["subject"], w["version"], w["note"]) for w in windows()] == [
        (["data_drift"], "income", "1", MARKUP)
    ]
    assert "has ended" in click(page, "End now")
    assert not windows()

    page.goto(incident)
    click(page, "Mute income")
    assert options(model).muted == ["income"]
    click(page, "Unmute income")
    assert options(model).muted == []
    log = shared_service.get(model.name, "/audit-log")["entries"]
    assert {entry["actor"] for entry in log} == {"admin"}
    assert len(log) == 6


def test_a_baseline_is_previewed_and_adopted_once(visit, model, drifted):
    page = visit(f"/models/{model.name}/baseline")
    page.get_by_label("From").fill("2023-11-15T00:00")
    page.get_by_label("Until").fill("2023-11-14T00:00")
    click(page, "Preview")
    assert page.get_by_role("alert").count() == 1
    page.get_by_label("Until").fill("")
    rows = loans.loans(400).filter(pl.col("timestamp") >= pl.datetime(2023, 11, 15)).height
    assert f"{rows} predictions" in click(page, "Preview")
    assert model.info().baseline == 1
    model.adopt_baseline(None, None)
    assert "adopted since the preview" in click(page, "Adopt")
    click(page, "Preview")
    click(page, "Adopt as baseline 3")
    assert (model.info().baseline, model.info().reference_rows) == (3, rows)


def test_settings_are_previewed_and_overwrite_nobodys_edit(visit, model):
    page = visit(f"/models/{model.name}/settings")
    assert "change nothing" in click(page, "Preview")
    page.get_by_text("at their defaults").click()
    page.get_by_label("threshold", exact=True).fill("0.7")
    page.get_by_label("tolerances", exact=True).fill("data_drift: 0.4\nnonsense: 1")
    assert "nonsense" in click(page, "Preview")
    assert page.get_by_label("threshold", exact=True).input_value() == "0.7"
    page.get_by_label("tolerances", exact=True).fill("data_drift: 0.4")
    click(page, "Preview")
    assert page.locator("#preview pre").all_inner_texts() == ["0.7", "data_drift: 0.4"]
    assert options(model).threshold is None

    model.edit(threshold=0.6, muted=["debt"])
    assert "Someone else has changed threshold" in (text := click(page, "Save"))
    assert "Stored now: 0.6" in text
    assert options(model).tolerances == {}
    click(page, "Preview")
    assert page.locator("#preview pre").all_inner_texts() == ["0.6", "0.7", "data_drift: 0.4"]
    model.edit(label_delay="3d")
    assert "is saved" in click(page, "Save")
    now = options(model)
    assert (now.threshold, now.tolerances) == (0.7, {"data_drift": 0.4})
    assert (now.muted, now.label_delay.days) == (["debt"], 3)

    page.get_by_label("threshold", exact=True).fill("")
    click(page, "Preview")
    click(page, "Save")
    assert options(model).threshold is None


def test_rules_are_added_edited_and_removed_beside_someone_elses(visit, model):
    theirs = {"name": "theirs", "metric": "performance.recall", "below": 0.5}
    page = visit(f"/models/{model.name}/rules")
    fields = {"Name": MARKUP, "Figure": "performance.acuracy", "Limit": "60%", "Window": "2d"}
    for label, text in (fields | {"Only where": "sex: f"}).items():
        page.get_by_label(label).fill(text)
    assert "acuracy" in click(page, "Preview")
    assert not page.locator("#preview").count()
    page.get_by_label("Figure").fill("performance.accuracy")
    click(page, "Preview")
    model.edit(rules=[theirs])
    click(page, "Save")
    other, own = options(model).rules
    assert (other.name, own.name, own.below, own.window.days) == ("theirs", MARKUP, 0.6, 2)
    assert own.where == {"sex": "f"}

    click(page, "Edit <i>", "link")
    assert "change nothing" in click(page, "Preview")
    page.get_by_label("Limit").fill("0.65")
    click(page, "Preview")
    model.edit(rules=[other, own.model_copy(update={"severity": "critical"})])
    assert "Someone else has changed that rule" in click(page, "Save")
    assert page.get_by_label("Limit").input_value() == "0.65"
    assert options(model).rules[1].below == 0.6

    click(page, "Remove theirs")
    click(page, "Remove the rule")
    assert [rule.name for rule in options(model).rules] == [MARKUP]


def test_only_a_version_that_passes_the_gate_is_promoted(visit, model, shared_service):
    api, rows = shared_service, loans.loans(1500)
    api.log(model.name, rows)
    for version, scores in (("worse", 1 - pl.col("score")), ("same", pl.col("score"))):
        api.register(model.name, loans.reference(), version=version, shadow=True, **loans.OPTIONS)
        api.log(model.name, rows.drop("label").with_columns(score=scores), version=version)
        api.wait(model.name, version=version)
    page = visit(f"/models/{model.name}/versions?other=worse")
    click(page, "Promote version worse", "link")
    page.get_by_label("Margin").fill("0.05")
    assert "Does not pass" in click(page, "Run the gate")
    assert page.get_by_label("Margin").input_value() == "0.05"
    assert model.info().version == "1"

    page.goto(page.url.replace("worse", "same"))
    assert "The promotion is done" in click(page, "Run the gate")
    assert model.info().version == "same"
    with visitor(api.url, api.token) as http:
        late = http.post(f"/models/{model.name}/promote?version=worse", data={"seen": "1"})
    assert late.status_code == 409
    assert "became the default meanwhile" in late.text


def test_a_secret_is_shown_once_and_works_until_it_is_revoked(visit, model, shared_service):
    page = visit("/tokens")
    page.get_by_label("Name").fill("dashboard")
    page.get_by_label("Only this model").fill(model.name)
    assert "scopes" in click(page, "Create")
    page.get_by_label("read:").check()
    click(page, "Create")
    holder = Api(shared_service.url, secret := page.inner_text(".secret"))
    assert holder.call("GET", model.name).is_success
    assert holder.call("GET", "another").status_code == 403
    page.reload()
    assert secret not in page.content()
    assert not page.locator(".secret").count()

    page.locator("li", has_text="dashboard").get_by_text("Revoke…").click()
    click(page, "Revoke dashboard")
    assert holder.call("GET", model.name).status_code == 401
    holder.close()


def test_a_reader_is_offered_nothing_that_would_be_refused(visit, model, drifted, shared_service):
    api = shared_service
    model.edit(muted=["debt"], rules={"name": "r", "metric": "performance.recall", "below": 0.1})
    api.register(model.name, loans.reference(), version="2", shadow=True, **loans.OPTIONS)
    api.http.post("/api/v1/maintenance", json={"model": model.name, "duration": "1h"})
    base = f"/models/{model.name}"
    page = visit(base + "/settings", api.create_token(model.name, "read"))
    root = page.url.partition("/models/")[0]
    tails = ("settings", "rules", "maintenance", "baseline", "versions", f"incidents/{drifted.id}")
    for url in (root + "/", *(f"{root}{base}/{tail}" for tail in tails)):
        assert page.goto(url).ok
        actions = [form.get_attribute("action") for form in page.locator("[method=post]").all()]
        assert all(re.search("(sign-out|evidently|remedies)", action) for action in actions), url
        assert not page.locator("a.button, a[href$=tokens]").count()


def test_every_action_needs_an_admin_of_that_model_and_its_own_origin(model, shared_service):
    api, routes = shared_service, [route for own in ACTION_ROUTERS for route in own.routes]
    posts = [route for route in routes if "POST" in route.methods]
    assert len(posts) == 10
    assert all(RULES[route.endpoint].scopes == {"admin"} for route in posts)
    everywhere = api.http.post("/api/v1/maintenance", json={"duration": "1h"}).json()["id"]
    paths = [route.path.format(model=model.name, id=everywhere) for route in posts]
    api.register(other := model.name + "-b", loans.reference(100), **loans.OPTIONS)
    stranger = api.create_token(other, "admin", model=other)
    for token, site in ((stranger, "same-origin"), (api.token, "same-site")):
        with visitor(api.url, token) as http:
            replies = [http.post(path, headers={"Sec-Fetch-Site": site}) for path in paths]
        assert {reply.status_code for reply in replies} == {403}

    with visitor(api.url, stranger) as http:
        own = f"/models/{other}/maintenance"
        assert http.get("/tokens").status_code == 403
        assert not re.search("End now|Every model", http.get(own).text)
        assert http.post(f"{own}/{everywhere}/end").status_code == 403
        assert http.post(own, data={"scope": "*", "duration": "1h"}).status_code == 403
    api.http.post(f"/api/v1/maintenance/{everywhere}/end")
