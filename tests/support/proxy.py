"""A reverse proxy that serves two replicas under a path."""

from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.openid import in_thread

PREFIX = "/tools/firetower"


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        proxy = self.server
        if not self.path.startswith(PREFIX + "/"):
            proxy.strays.append(self.path)
            self.send_error(404)
            return
        path = self.path.removeprefix(PREFIX)
        port = proxy.ports[proxy.choose(path)]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # Like nginx by default, it sends the upstream's name as Host and no X-Forwarded header.
        headers = {name: value for name, value in self.headers.items() if name != "Host"}
        upstream = HTTPConnection("127.0.0.1", port)
        upstream.request(self.command, path, body, headers)
        reply = upstream.getresponse()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.read())
        upstream.close()

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass


@contextmanager
def path_proxy():
    """Add the replicas' ports to `ports`. `strays` are the requests that left the path."""
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    proxy.url = f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
    proxy.ports, proxy.strays = [], []
    # What begins a sign-in or a session is never on the replica that carries it on.
    proxy.choose = lambda path: int(path.startswith(("/oidc-callback", "/sign-")))
    with in_thread(proxy):
        yield proxy
