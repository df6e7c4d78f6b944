"""An OpenID provider on loopback, which insists on PKCE and can be made to misbehave."""

import hashlib
import json
import secrets
import threading
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey
from werkzeug import Request, Response
from werkzeug.serving import make_server
from werkzeug.utils import redirect

from tests.support.servers import skip_without_servers

_FORM = "<form method=post><input name=sub placeholder=sub><button>Authorize</button></form>"


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def _json(content, status=200):
    return Response(json.dumps(content), status, mimetype="application/json")


class OpenIdProvider:
    """`rewrite`, if set, turns the claims of the next ID tokens into the tokens to send."""

    def __init__(self):
        self.rewrite, self.down, self.issued = None, False, []
        self._people, self._clients, self._codes, self._tokens = {}, {}, {}, {}
        self.rotate_key()
        self.server = make_server("127.0.0.1", 0, Request.application(self._serve), threaded=True)
        # To a browser this is another site than 127.0.0.1, as a real provider is.
        self.url = f"http://localhost:{self.server.server_port}"

    def client_settings(self, public_url, *, public=False):
        id, secret = secrets.token_hex(4), None if public else secrets.token_hex()
        self._clients[id] = secret, f"{public_url}/oidc-callback"
        return {
            "public_url": public_url,
            "oidc_issuer": self.url,
            "oidc_client_id": id,
            "oidc_client_secret": secret,
        }

    def add(self, sub, **claims):
        self._people[sub] = claims | {"sub": sub}

    def rotate_key(self):
        self._key = RSAKey.generate_key(2048, auto_kid=True)

    def signed(self, claims, key=None):
        return jwt.encode({"alg": "RS256", "kid": self._key.kid}, claims, key or self._key)

    def _serve(self, request):
        if self.down:
            return Response("Down for maintenance", 502)
        match request.path:
            case "/.well-known/openid-configuration":
                names = (
                    "authorization_endpoint",
                    "token_endpoint",
                    "userinfo_endpoint",
                    "jwks_uri",
                )
                return _json({"issuer": self.url} | {own: f"{self.url}/{own}" for own in names})
            case "/authorization_endpoint":
                return self._authorise(request)
            case "/token_endpoint":
                return self._redeem(request)
            case "/userinfo_endpoint":
                return _json(self._tokens[request.authorization.token])
            case "/jwks_uri":
                return _json({"keys": [self._key.as_dict(private=False)]})
        return Response(status=404)

    def _authorise(self, request):
        asked = request.args.to_dict()
        assert asked["redirect_uri"] == self._clients[asked["client_id"]][1]
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        assert "openid" in asked["scope"].split()
        if request.method == "GET":
            return Response(_FORM, mimetype="text/html")
        code = secrets.token_hex()
        self._codes[code] = asked, self._people[request.form["sub"]]
        reply = urlencode({"code": code, "state": asked["state"], "iss": self.url})
        return redirect(f"{asked['redirect_uri']}?{reply}", 303)

    def _redeem(self, request):
        form, basic = request.form, request.authorization
        asked, person = self._codes.get(form["code"], (None, None))
        if asked is None or form["redirect_uri"] != asked["redirect_uri"]:
            return _json({"error": "invalid_grant"}, 400)
        client = (basic.username, basic.password) if basic else (form["client_id"], None)
        if client != (asked["client_id"], self._clients[asked["client_id"]][0]):
            return _json({"error": "invalid_client"}, 401)
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        if urlsafe_b64encode(digest).rstrip(b"=").decode() != asked["code_challenge"]:
            return _json({"error": "invalid_grant", "error_description": "PKCE failed"}, 400)
        del self._codes[form["code"]]
        times = {"iat": int(time.time()), "exp": int(time.time()) + 300}
        claims = person | times | {"iss": self.url, "aud": client[0], "nonce": asked["nonce"]}
        access, id_token = secrets.token_hex(), (self.rewrite or self.signed)(claims)
        self._tokens[access] = person
        self.issued += [form["code"], access, id_token]
        reply = {"access_token": access, "token_type": "Bearer", "id_token": id_token}
        return _json({name: value for name, value in reply.items() if value})


@contextmanager
def in_thread(server):
    thread = threading.Thread(target=server.serve_forever, args=[0.05])
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


@contextmanager
def openid_provider():
    skip_without_servers()
    provider = OpenIdProvider()
    with in_thread(provider.server):
        yield provider
