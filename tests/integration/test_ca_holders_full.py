"""The CA and the SAN that pods and running processes depend on, on the full cluster."""

import pki
import pytest
from direct import job
from pki import SERVING
from renewal import ASKS, pod_says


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
