"""What stands before a tracking server: a TLS proxy."""

import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.deploy.programs import run


def issue_certificates(folder):
    """ca.pem, and server.pem and client.pem, which it signed and which hold their keys."""
    new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    authority = ["-subj", "/CN=Test CA", "-addext", "keyUsage=keyCertSign"]
    run("openssl", *new, *authority, "-keyout", "ca.key", "-out", "ca.pem", cwd=folder)
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    signed += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-"]
    for name in ("server", "client"):
        both = run("openssl", *new, *signed, "-subj", f"/CN={name}", cwd=folder)
        (folder / f"{name}.pem").write_text(both)


@contextmanager
def tls_proxy(target, folder):
    """Asks for a client certificate. Gives its URL, and the headers of each request so far."""
    seen = []

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            reply = upstream.get(self.path)
            self.send_response(reply.status_code)
            self.send_header("Content-Length", str(len(reply.content)))
            self.end_headers()
            self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "server.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    with (
        httpx.Client(base_url=target, trust_env=False, timeout=60) as upstream,
        ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy,
    ):
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}", seen
        finally:
            proxy.shutdown()
