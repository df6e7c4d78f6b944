"""Hosts as network namespaces, whose cables can be pulled. The machine keeps its own network."""

import ctypes
import ipaddress
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.servers import program

_CLONE_NEWNET = 0x40000000


def _ip(*arguments):
    subprocess.run([program("ip"), *map(str, arguments)], check=True, capture_output=True)


def _enter(namespace):
    """Only this thread moves, with the threads and processes that it starts afterwards."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


class Cable(NamedTuple):
    hub: str
    device: str
    address: str
    """The hub's, as the host at the other end reaches it."""
    host_address: str

    @contextmanager
    def pulled(self):
        """Packets vanish, and neither end is told that a connection is over."""
        _ip("-n", self.hub, "link", "set", self.device, "down")
        try:
            yield
        finally:
            _ip("-n", self.hub, "link", "set", self.device, "up")


class Network:
    """Servers run on the hub, where they may listen on every address: only its hosts reach it."""

    def __init__(self, stack):
        self._stack, self._subnets = stack, ipaddress.ip_network("10.0.0.0/24").subnets(6)
        self.hub = self.add_host()

    def add_host(self):
        name = f"firetower-{uuid.uuid4().hex[:8]}"
        _ip("netns", "add", name)
        self._stack.callback(_ip, "netns", "delete", name)
        _ip("-n", name, "link", "set", "lo", "up")
        return name

    def connect(self, host):
        device, (near, far) = f"v{uuid.uuid4().hex[:8]}", next(self._subnets).hosts()
        _ip("-n", self.hub, "link", "add", device, "type", "veth", "peer", device, "netns", host)
        for namespace, address in ((self.hub, near), (host, far)):
            _ip("-n", namespace, "address", "add", f"{address}/30", "dev", device)
            _ip("-n", namespace, "link", "set", device, "up")
        return Cable(self.hub, device, str(near), str(far))


def command_on(host, command):
    return [program("ip"), "netns", "exec", host, *command]


@contextmanager
def on(host):
    with Path("/proc/thread-self/ns/net").open() as own, Path("/run/netns", host).open() as other:
        _enter(other)
        try:
            yield
        finally:
            _enter(own)


@contextmanager
def private_network():
    """The block runs on the hub. Without the rights of root it gets None, and stays where it is."""
    with ExitStack() as stack:
        try:
            network = Network(stack)
        except subprocess.CalledProcessError:
            network = None
        else:
            stack.enter_context(on(network.hub))
        yield network
