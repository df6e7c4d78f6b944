"""Signing in through an OpenID provider: who gets what, and every way in which it can fail."""

from base64 import urlsafe_b64encode
from contextlib import contextmanager
from fnmatch import fnmatchcase
from urllib.parse import urljoin

import httpx
import orjson
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from joserfc.jwk import RSAKey

from firetower.contract.errors import ForbiddenError, InvalidInputError
from firetower.store.auth.sessions import Identity
from firetower_service.auth.authenticator import Rule, may_see
from firetower_service.auth.oidc import groups_in, name_in
from firetower_service.auth.people import person_for
from firetower_service.server import running
from firetower_workers.settings import Settings
from tests.support import loans
from tests.support.openid import openid_provider, query_of
from tests.support.pages import visitor
from tests.support.servers import free_port
from tests.support.service import Api

GROUPS = "{platform: admin, staff: read, risk: {credit-*: admin, churn: read}}"
SESSION = "firetower_sign_in"


@pytest.fixture(scope="module")
def provider():
    with openid_provider() as provider:
        provider.add("ana", email="ana@example.com", email_verified=True, groups=["risk", "choir"])
        provider.add("ben", preferred_username="ben", groups=["staff"])
        provider.add("cy", groups=["<b>choir</b>"])
        provider.add("dee", name="Dee")
        yield provider


@contextmanager
def serving(home, port, **settings):
    settings = {"database_url": None, "redis_url": None, "oidc_groups": GROUPS} | settings
    with running(Settings.load(home=home, **settings), port=port) as address:
        yield address


@pytest.fixture(scope="module")
def url(provider, tmp_path_factory):
    port = free_port()
    client = provider.client_settings(f"http://127.0.0.1:{port}")
    with serving(tmp_path_factory.mktemp("home"), port, **client) as (url, token):
        api = Api(url, token)
        for model in ("credit-cards", "churn", "fraud"):
            api.register(model, loans.reference(100), **loans.OPTIONS)
            window = {"model": model, "duration": "1h", "note": f"Moving {model}"}
            api.http.post("/api/v1/maintenance", json=window).raise_for_status()
        api.close()
        yield url


@pytest.fixture
def http(url, provider):
    with visitor(url) as http:
        yield http
    provider.rewrite, provider.down = None, False


def callback_for(http, sub, **query):
    at_provider = http.get("/oidc-start", params=query).headers["location"]
    return http.post(at_provider, data={"sub": sub}).headers["location"]


def sign_in(http, sub, **query):
    return http.get(callback_for(http, sub, **query))


def test_a_person_has_each_models_own_scope_and_sees_no_other(http):
    assert sign_in(http, "ana").status_code == 303
    assert [cookie.name for cookie in http.cookies.jar] == [SESSION]
    listed = http.get("/").text
    assert all(words in listed for words in ("models/churn", "Moving credit-cards", "ana@example"))
    assert "fraud" not in listed
    for model, statuses in {
        "credit-cards": (200, 404),
        "churn": (200, 403),
        "fraud": (403, 403),
    }.items():
        acknowledged = http.post(f"/models/{model}/incidents/absent/acknowledge")
        assert (http.get(f"/models/{model}").status_code, acknowledged.status_code) == statuses
    assert "scope read on the model &#39;fraud&#39;" in http.get("/models/fraud").text
    assert http.get("/audit-log").status_code == 403
    assert http.get("/api/v1/models").status_code == 401


MODELS = ["a", "ab", "b"]
GRANTS = st.dictionaries(st.sampled_from([*MODELS, "a*", "*"]), st.sampled_from(["read", "admin"]))


@examples(max_examples=200)
@given(st.dictionaries(st.sampled_from("xyz"), GRANTS), st.lists(st.sampled_from("xyz")))
def test_a_page_opens_exactly_where_a_group_grants_it(mapping, groups):
    grants = {grant for group in groups for grant in mapping.get(group, {}).items()}

    def granted(scopes, model):
        covering = (s for own, s in grants if (fnmatchcase(model, own) if model else own == "*"))
        return not scopes.isdisjoint(covering)

    def passes(person, scopes, model):
        try:
            Rule(frozenset(scopes), filters_by_model=False).check(person, model)
        except ForbiddenError:
            return False
        return True

    for model in (None, *MODELS):
        person = person_for(Identity("someone", groups), mapping, model)
        assert (person is None) == (not grants)
        for scopes in ({"read", "admin"}, {"admin"}) if person else ():
            assert passes(person, scopes, model) == granted(scopes, model)
            # A form on this model's page may name another model, or all of them.
            for other in (None, *MODELS):
                assert granted(scopes, other) or not passes(person, scopes, other)
        for other in MODELS if person else ():
            assert may_see(person, other) == granted({"read", "admin"}, other)


@pytest.mark.parametrize(
    ("sub", "told"),
    [("cy", "your groups are &#39;&lt;b&gt;choir"), ("dee", "it sent nothing as &#39;groups&#39;")],
)
def test_no_mapped_group_means_no_access_and_says_why(http, sub, told):
    reply = sign_in(http, sub)
    assert reply.status_code == 403
    assert (
        f"You have no access to Firetower. The provider knows you as {sub}, and {told}"
        in reply.text
    )
    assert not http.cookies


def unsigned(claims):
    parts = (urlsafe_b64encode(orjson.dumps(own)).rstrip(b"=") for own in ({"alg": "none"}, claims))
    return b".".join(parts).decode() + "."


WRONG_TOKENS = {
    "nonce": lambda provider, claims: provider.signed(claims | {"nonce": "another"}),
    "audience": lambda provider, claims: provider.signed(claims | {"aud": "another"}),
    "issuer": lambda provider, claims: provider.signed(claims | {"iss": "http://localhost"}),
    "expired": lambda provider, claims: provider.signed(claims | {"exp": claims["iat"] - 600}),
    "key": lambda provider, claims: provider.signed(claims, RSAKey.generate_key(2048)),
    "unsigned": lambda _, claims: unsigned(claims),
    "garbled": lambda *_: "not a token",
    "absent": lambda *_: None,
}


@pytest.mark.parametrize("fault", WRONG_TOKENS)
def test_a_wrong_id_token_signs_nobody_in(http, provider, fault):
    provider.rewrite = lambda claims: WRONG_TOKENS[fault](provider, claims)
    assert sign_in(http, "ben").status_code == 401
    assert not http.cookies


def test_what_the_id_token_leaves_out_is_asked_for(http, provider):
    left_out = {"groups", "preferred_username"}
    provider.rewrite = lambda own: provider.signed({n: own[n] for n in own.keys() - left_out})
    sign_in(http, "ben")
    assert "ben (ben)" in http.get("/").text


def test_a_new_key_is_fetched_at_once(http, provider):
    assert sign_in(http, "ben").status_code == 303
    provider.rotate_key()
    assert sign_in(http, "ben").status_code == 303


def test_a_wrong_client_secret_is_named(provider, tmp_path):
    port = free_port()
    client = provider.client_settings(f"http://127.0.0.1:{port}") | {"oidc_client_secret": "old"}
    with serving(tmp_path, port, **client) as (url, _), visitor(url) as http:
        assert "provider failed: invalid_client" in sign_in(http, "ben").text


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(http, url):
    first, second = (callback_for(http, "ben", next=f"models/{m}") for m in ("churn", "fraud"))
    with visitor(url) as other:
        own_state = query_of(callback_for(other, "ana"))["state"]
        assert "began in another browser" in other.get(first).text
        swapped = other.get("/oidc-callback", params=query_of(first) | {"state": own_state})
        assert "PKCE failed" in swapped.text
        assert not other.cookies
        other.cookies.update(dict(http.cookies))
        assert http.get(second).headers["location"] == "./models/fraud"
        assert http.get(first).headers["location"] == "./models/churn"
        assert other.get(first).status_code == 401


@pytest.mark.parametrize(
    "wanted",
    ["//localhost/", "http://localhost/", "models/../../x", "a\r\nx: y", "a/" * 3000],
    ids=lambda wanted: wanted[:20],
)
def test_it_leads_back_to_no_other_site(http, url, wanted):
    reply = sign_in(http, "ben", next=wanted)
    assert urljoin(str(reply.url), reply.headers["location"]) == f"{url}/"


def test_a_refusal_or_an_outage_at_the_provider_leaves_the_form(http, provider):
    at_provider = http.get("/oidc-start").headers["location"]
    refusal = {"state": query_of(at_provider)["state"], "error": "access_denied"}
    assert "did not sign you in: access_denied" in http.get("/oidc-callback", params=refusal).text
    callback = callback_for(http, "ben")
    provider.down = True
    reply = http.get(callback)
    assert (reply.status_code, 'name="token"' in reply.text) == (503, True)


def test_sessions_follow_the_settings_of_each_start(provider, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    client = provider.client_settings(url, public=True)
    with visitor(url) as http:
        http.headers["Connection"] = "close"

        def status_under(**settings):
            with serving(tmp_path, port, **client | settings):
                return http.get("/audit-log").status_code

        provider.down = True
        with serving(tmp_path, port, **client):
            assert http.get("/oidc-start").status_code == 503
            provider.down = False
            sign_in(http, "ben")
            assert http.get("/audit-log").status_code == 403
        assert status_under(oidc_groups="{staff: admin}") == 200
        assert status_under(oidc_groups="{platform: admin}") == 303
        assert status_under(oidc_groups="{staff: admin}", oidc_client_id="another") == 303


def test_cookies_are_secure_where_the_public_url_is(provider, tmp_path):
    client = provider.client_settings("https://localhost/firetower")
    with serving(tmp_path, 0, **client) as (url, _):
        reply = httpx.get(f"{url}/oidc-start", trust_env=False)
    assert all(word in reply.headers["set-cookie"] for word in ("Secure", "HttpOnly"))
    asked = query_of(reply.headers["location"])
    assert asked["redirect_uri"] == "https://localhost/firetower/oidc-callback"


def test_an_address_counts_only_once_it_is_verified():
    claims = {"sub": "17", "email": "ana@example.com\n"}
    assert (groups_in(claims, "email"), name_in(claims)) == (None, "ana@example.com (17)")
    assert groups_in(claims | {"email": "a@b.c", "email_verified": True}, "email") == ["a@b.c"]


WHOLE = {
    "public_url": "https://firetower.example.com",
    "oidc_issuer": "https://id.example.com/realm",
    "oidc_client_id": "firetower",
    "oidc_groups": GROUPS,
}


@pytest.mark.parametrize(
    ("name", "value", "told"),
    [
        *((name, "", f"also needs FIRETOWER_{name.upper()}") for name in WHOLE),
        ("oidc_issuer", "http://id.example.com", "only localhost"),
        ("oidc_issuer", "http://localhost.example.com", "only localhost"),
        ("oidc_issuer", "https://id.example.com/.well-known/openid-configuration", "without"),
        ("oidc_groups", "{risk: write}", "scope of risk must be read or admin"),
        ("oidc_groups", "{risk: {admin: [credit]}}", "scope of risk must be read or admin"),
        ("oidc_groups", "{risk: {'a, b': read}}", "no model's name"),
        ("oidc_groups", "risk", "groups a scope"),
        ("oidc_groups", str(dict.fromkeys(range(1001), "read")), "up to 1,000 groups"),
    ],
    ids=lambda value: value[:30],
)
def test_wrong_settings_stop_the_start(monkeypatch, name, value, told):
    for own, text in (WHOLE | {name: value}).items():
        monkeypatch.setenv(f"FIRETOWER_{own.upper()}", text)
    with pytest.raises(InvalidInputError, match=told):
        Settings.load()
