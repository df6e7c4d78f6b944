"""What a detail page must tell beside its figures."""

from contextlib import nullcontext

import polars as pl

from tests.support import loans
from tests.support.details import ROW, TIMES
from tests.support.server_fixtures import embedded_service

OPTIONS = loans.OPTIONS | {
    "metrics": {"m": {"ratio": ["debt", "0 * debt"]}},
    "rules": [{"name": "few", "metric": "rows", "below": 5, "window": "1h"}],
}
PAGES = [
    "",
    "/features?name=debt",
    "/segments?column=sex&value=f",
    "/metric?name=m",
    "/rule?name=few",
    "/performance",
]


def test_every_page_tells_of_a_backlog_and_of_a_newer_version(tmp_path, monkeypatch):
    monkeypatch.setattr("firetower_service.runtime.embedded_worker", lambda _: nullcontext())
    with embedded_service(tmp_path) as api:
        for version in "12":
            api.register("m", loans.reference(300), version=version, **OPTIONS)
            api.log("m", loans.loans(70).drop("label"), version=version)
        for address in PAGES:
            text = api.http.get(f"/models/m{address}").text
            assert "Workers are 70 rows behind" in text, address
            assert "newer predictions" in text, address
            assert '<option value="2"' in text, address


def test_a_page_explains_what_it_shows_in_place_of_the_expected(shared_service):
    def shifted(name, by):
        return pl.col(name) + by * pl.col(name).std() * (ROW >= 600)

    shared_service.register("m", loans.reference(1000), **OPTIONS)
    live = loans.loans(1600).with_columns(TIMES, shifted("income", 3), shifted("debt", 2))
    shared_service.log("m", live)
    shared_service.wait("m")

    def text(address):
        return shared_service.http.get(f"/models/m/{address}").text

    incidents = shared_service.get("m", "/incidents")["incidents"]
    (drift,) = (each for each in incidents if each["kind"] == "data_drift")
    (other,) = {"income", "debt"} - {drift["subject"]}
    assert f"Part of it: {other} " in text(f"features?name={other}")
    assert "Part of it" not in text(f"features?name={drift['subject']}")

    assert "The limit is not drawn" in text("rule/trend?name=few")
    undefined = shared_service.report("m")["segments"]["sex"]["values"]["f"]["metrics"]["m"]
    assert f">{undefined['reason']}</tr>" in text("metric?name=m")
