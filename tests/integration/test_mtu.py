"""The probe on real links, through a router that drops large packets."""

import json
import os
import sys

import pytest
from lab.network import Network
from lab.system import run, wait_for, write

SERVER = "10.8.0.11"
# Its certificate is so small that the handshake fits into any packet. The second port leads to no answer.
HAPROXY = """\
global
  maxconn 200
  nbthread 1
defaults
  timeout connect 1m
  timeout client 1m
  timeout server 1m
frontend answers
  mode http
  bind :6443 ssl crt server.pem
  http-request return status 200
frontend stalls
  mode tcp
  bind :6444
  tcp-request inspect-delay 1m
  tcp-request content accept if WAIT_END
"""
PROBE = """
import json, sys
from ansible_collections.apiwire.k8s.plugins.module_utils._probe import probe
print(json.dumps(probe({"server": sys.argv[1], "samples": 2}, 3)["attempts"]))
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mtu")
    with Network(directory) as network:
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=server"
        write(directory / "server.pem", run(*request.split(), "-keyout", "/dev/stdout"))
        write(directory / "haproxy.cfg", HAPROXY)
        for node in ("cp1", "w1"):
            # A virtual link passes a batch of segments on whole, whatever its MTU.
            network.shell(node, "ip link set eth0 mtu 9000 gso_max_segs 1")
            network.shell("router", f"ip link set {node} mtu 9000")
        network.start("cp1", "haproxy", "-q", "-db", "-C", directory, "-f", "haproxy.cfg")
        wait_for("haproxy", lambda: network.shell("cp1", "ss -Hltn sport 6444"))
        yield network


@pytest.mark.parametrize(
    ("largest", "port", "stage", "mtu"),
    [(9000, 6443, "done", None), (1450, 6443, "http", 1450), (8950, 6443, "http", 8950), (9000, 6444, "tls", None)],
    ids=["healthy", "a tunnel", "a tunnel under jumbo frames", "a server that stalls"],
)
def test_a_size_is_named_only_where_larger_packets_are_lost(network, largest, port, stage, mtu):
    network.set_rules(forward=f"ip length > {largest} drop")
    settings = {**os.environ, "PYTHONPATH": os.environ["ANSIBLE_COLLECTIONS_PATH"]}
    output = run(sys.executable, "-S", "-c", PROBE, f"{SERVER}:{port}", env=settings, via=network.enter("w1"))
    assert {(attempt["stage"], attempt.get("mtu")) for attempt in json.loads(output)} == {(stage, mtu)}
