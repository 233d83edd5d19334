"""The relay from a peer's old address to its new one, in a network namespace with no route out."""

import subprocess
import sys

import pytest
from lab.collection import CHECKOUT
from lab.network import Network
from lab.system import wait_for

OLD = "10.8.0.112"
RELAY = f"""
import socket, sys, time
sys.path.insert(0, {str(CHECKOUT / "plugins")!r})
from module_utils._peer_relay import relay

with socket.create_server(("10.8.0.11", 2380)) as peer, relay({OLD!r}, "10.8.0.11", 2380):
    socket.create_connection(({OLD!r}, 2380)).sendall(b"relayed")
    print(peer.accept()[0].recv(7).decode(), flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [False, True], ids=["ended", "killed"])
def test_it_leaves_no_address_route_or_listener(tmp_path, killed):
    with Network(tmp_path) as network:

        def traces():
            return OLD in network.shell("cp1", "ip -4 address; ip -4 route show table all; ss -Hltn")

        argv = [*network.enter("cp1"), "sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin exec "$@"', "-", sys.executable]
        with subprocess.Popen([*argv, "-Bc", RELAY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
            assert (relay.stdout.readline(), traces()) == ("relayed\n", True)
            if killed:
                relay.kill()
        wait_for("the address to go", lambda: not traces(), 60 if killed else 0)
