"""Stand-ins for Slack, Teams, PagerDuty and a webhook, and a real SMTP server, all on loopback.

Each fixture has a `url` for FIRETOWER_CHANNELS. Apprise has Slack's and PagerDuty's hosts built in,
so those two fixtures redirect it, and serve only workers in the tests' own process.
"""

import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest

from tests.support.servers import free_port

SECRET = "hunter2"
"""Part of every address, to look for where none may be."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if len(body) < int(self.headers["Content-Length"]):
            return  # its sender was killed
        status = server.statuses.pop(0) if server.statuses else server.accepting
        server.received.append((self.headers, body))
        server.accepted += [body] * (status < 300)
        server.paths.append(self.path)
        server.answering.wait()
        self.send_response(status)
        self.send_header("Retry-After", server.retry_after)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok" if status < 300 else b"no")

    def log_message(self, *_):
        pass


class StandIn(ThreadingHTTPServer):
    """Answers with `statuses` first, and hangs while `answering` is cleared."""

    def __init__(self, accepting, listen="127.0.0.1"):
        super().__init__((listen, 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.accepting, self.statuses, self.received, self.paths = accepting, [], [], []
        self.accepted, self.retry_after = [], "40"
        self.answering = threading.Event()
        self.answering.set()

    @property
    def messages(self):
        return [json.loads(body) for _, body in self.received]

    def handle_error(self, *_):
        """A sender that timed out has hung up."""


@contextmanager
def stand_in(accepting=200, tls=None, listen="127.0.0.1"):
    with pytest.MonkeyPatch.context() as patch, StandIn(accepting, listen) as server:
        patch.setenv("no_proxy", "127.0.0.1")
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()


@pytest.fixture
def hook():
    with stand_in() as server:
        server.url = f"http://{server.address}/{SECRET}"
        yield server


@pytest.fixture
def slack(monkeypatch):
    with stand_in() as server:
        server.url = f"slack://T000/B000/{SECRET}"
        monkeypatch.setattr(_service("slack"), "webhook_url", f"http://{server.address}")
        yield server


@pytest.fixture
def hosted_slack():
    """For workers in any process."""
    with stand_in() as server:
        server.url = f"slack+http://{server.address}/hooks/{SECRET}"
        yield server


@pytest.fixture
def pagerduty(monkeypatch):
    with stand_in(202) as server:
        server.url = f"pagerduty://{SECRET}@{SECRET}"
        hosts = _service("pagerduty").send.__globals__["PAGERDUTY_API_LOOKUP"]
        for region in hosts:
            monkeypatch.setitem(hosts, region, f"http://{server.address}/v2/enqueue")
        yield server


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose certificate this process trusts."""
    file, context = tmp_path / "loopback.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    file.write_bytes(_self_signed())
    context.load_cert_chain(file)
    for variable in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.setenv(variable, str(file))
    return context


@pytest.fixture
def teams(tls):
    """Apprise speaks only TLS to it."""
    with stand_in(202, tls) as server:
        server.url = f"workflows://{server.address}/flow/{SECRET}"
        yield server


class Mailbox:
    """Answers with `replies` first."""

    def __init__(self):
        self.messages, self.recipients, self.replies = [], [], []

    async def handle_DATA(self, _server, _session, envelope):
        if self.replies:
            return self.replies.pop(0)
        self.recipients += envelope.rcpt_tos
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@contextmanager
def mail_server(tls=None):
    """With `tls`, it insists on STARTTLS and on SECRET as the password."""
    from aiosmtpd.controller import Controller
    from aiosmtpd.smtp import AuthResult

    def authenticate(_server, _session, _envelope, _mechanism, login):
        return AuthResult(success=login.password == SECRET.encode(), handled=False)

    mailbox, port = Mailbox(), free_port()
    start = f"mailtos://ada:{SECRET}@" if tls else "mailto://"
    mailbox.url = f"{start}127.0.0.1:{port}?from={SECRET}@example.com&to=team@example.com"
    strict = dict.fromkeys(("require_starttls", "auth_required"), bool(tls))
    server = Controller(
        *(mailbox, "127.0.0.1", port),
        server_hostname="localhost",
        ready_timeout=60,
        tls_context=tls,
        authenticator=authenticate,
        **strict,
    )
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@pytest.fixture
def smtp():
    with mail_server() as mailbox:
        yield mailbox


def _service(scheme):
    """The class that Apprise uses, which it loads in its own way."""
    from apprise.manager_plugins import NotificationManager

    return NotificationManager()[scheme]


def _self_signed():
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    today, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)
