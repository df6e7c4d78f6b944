"""A server that stands between a client and a service, and fails on cue."""

import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx

PASS = "pass the request on"
LOSE_REPLY = "pass the request on, then hang up"


class Reply(NamedTuple):
    """Sent in the service's stead."""

    status: int
    headers: tuple = ()
    body: bytes = b'{"detail": "The relay says no."}'


class Seen(NamedTuple):
    method: str
    path: str
    authorization: str | None
    body: bytes
    at: float


class Relay(ThreadingHTTPServer):
    """`script` has the fate of the next requests that are no GET; `always` that of all others.

    A fate may also be a function of the request that returns one.
    """

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.target = httpx.Client(base_url=target, timeout=120, trust_env=False)
        self.script = deque()
        self.always = PASS
        self.seen = []

    @property
    def posts(self):
        return [request for request in self.seen if request.method == "POST"]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.target.close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        relay = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, self.headers["Authorization"], body, time.monotonic())
        relay.seen.append(seen)
        fate = relay.script.popleft() if relay.script and self.command != "GET" else relay.always
        fate = fate(seen) if callable(fate) else fate
        if not isinstance(fate, Reply):
            answer = relay.target.request(
                self.command, self.path, content=body, headers=self.headers.items()
            )
            if fate == LOSE_REPLY:
                return
            fate = Reply(answer.status_code, body=answer.content)
        self.send_response(fate.status)
        for header in (*fate.headers, ("Content-Length", len(fate.body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(fate.body)

    do_GET = do_POST = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass
