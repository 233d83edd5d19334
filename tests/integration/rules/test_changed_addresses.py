"""Nodes whose address has changed, and the steps that move them."""

import re

import pytest
from direct import job
from lab.full.renumbering import peer_urls, renumbering

RULE = "node-address-changed"


@pytest.mark.long
def test_the_steps_move_a_worker_and_one_of_three_control_plane_nodes(full):
    def node_address(node):
        return full.kubectl("get", "node", node, "-o", "jsonpath={.status.addresses[0].address}")

    with renumbering(full) as addresses:
        full.run("w1", "systemctl", "stop", "kubelet")
        addresses.switch("cp3", "w1")
        full.open_port(full.lb_port)
        run = job(full, "verify", {"apiwire_timeout": 8})
        findings = run.findings(RULE)
        assert [(one["hosts"], one["found"]) for one in findings] == [([n], full.address(n)) for n in ("cp3", "w1")]

        for step in (step for finding in findings for step in finding["steps"]):
            if host := re.match(r"On (\w+),", step["text"]):
                full.run(host[1], "timeout", 120, "sh", "-ec", step["command"])
        full.wait_until_healthy()
        for node in ("cp3", "w1"):
            full.wait_for(f"the Node {node}", lambda n=node: node_address(n) == full.address(n), 90, 2)
        assert peer_urls(full) == {node: [f"https://{full.address(node)}:2380"] for node in full.control_plane}
        assert findings[0]["steps"][-1]["command"].count("apiwire.k8s.repair") == 1
        full.wait_for("a clean cluster", lambda: job(full, "repair").rc == 0, 90, 5)
