"""The CA and the SAN that pods and running processes depend on, on the full cluster."""

import json
import time

import pki
import pytest
import renewal
from direct import job
from lab.system import LabError
from pki import AUTHORITIES, PKI, SERVING
from renewal import ASKS, pod_says, rules


def ask_etcd(lab, node):
    """On a new connection."""
    files = {"cacert": "etcd/ca.crt", "cert": "apiserver-etcd-client.crt", "key": "apiserver-etcd-client.key"}
    options = [word for flag, name in files.items() for word in (f"--{flag}", f"{PKI}/{name}")]
    return json.loads(lab.run(node, "curl", "-sSm10", *options, "https://127.0.0.1:2379/health"))["health"]


@pytest.mark.long
def test_cas_that_were_issued_again_by_hand_reach_the_processes_and_pods_that_hold_the_expired_ones(full):
    olds = [pki.redate(full, name, (-3650, 150 / 86400)) for name in AUTHORITIES]
    renewal.publish(full, olds[0], renewal.CONTROL_PLANE)
    full.wait_until_healthy()
    for name, old in zip(AUTHORITIES, olds, strict=True):
        new = pki.redated(full, name, (-1, 3650))[1]
        pki.replace_in_files(pki.holders(full, old), old, pki.pem(new))
    for node in full.nodes:
        full.restart_kubelet(node)
    full.deploy("asks", ASKS)
    time.sleep(max(0, pki.ends(olds[-1]).timestamp() + 1 - time.time()))
    assert renewal.given_to_pods(full) == {olds[0]}
    pod_says(full, "certificate has expired")
    with pytest.raises(LabError):
        ask_etcd(full, "cp2")

    run = job(full, "verify")
    causes = " ".join(finding["cause"] for finding in run.findings("ca-not-loaded", "error"))
    assert "etcd refuses every new connection" in causes, run.output
    assert "that is what kube-root-ca.crt gives to pods" in causes, run.output

    shown = {cause["rule"] for cause in run.report["causes"] if cause["severity"] != "warning"}

    run = job(full, "repair")
    renewal.check_renewed(full, olds)
    assert [ask_etcd(full, node) for node in full.control_plane] == ["true"] * 3
    pod_says(full, "200")
    full.check_service()
    assert (run.rc, rules(run)) == (0, {"workload-ca-stale"}), run.output
    # cluster-info was forgotten too.
    assert shown == {"ca-not-loaded", "ca-expired"}


@pytest.mark.long
def test_pods_get_in_again_once_the_certificates_have_the_services_address(full):
    full.deploy("asks", ASKS)
    for node in full.control_plane:
        pki.reissue(full, node, SERVING, without=[full.layout.api_service])
    pod_says(full, "IP address mismatch")
    run = job(full, "verify")
    assert [(one["rule"], one["subject"]) for one in run.findings()] == [
        ("certificate-name-missing", full.layout.api_service)
    ], run.output
    run = job(full, "repair")
    assert (run.rc, run.findings()) == (0, []), run.output
    pod_says(full, "200")
