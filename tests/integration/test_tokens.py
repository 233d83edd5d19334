"""Real API servers that reject each other's service account tokens."""

import http.client
import ssl

import pytest
from direct import job

KEY, ISSUER = "service-account-key", "service-account-issuer"
PKI, MANIFEST = "/etc/kubernetes/pki", "/etc/kubernetes/manifests/kube-apiserver.yaml"
ADMIN = "/etc/kubernetes/admin.conf"
ALL_ACCEPTED = [200, 200, 200, 200]


def answers(lab):
    """Each server's answer to a token from each."""
    context = ssl.create_default_context(cafile=lab.path("cp1", f"{PKI}/ca.crt"))
    statuses = []
    for signer in lab.control_plane:
        token = lab.kubectl("--server", f"https://{lab.api_server(signer)}", "create", "token", "client").strip()
        for server in lab.control_plane:
            connection = http.client.HTTPSConnection(lab.api_server(server), context=context, timeout=30)
            connection.request("GET", "/api", headers={"Authorization": f"Bearer {token}"})
            statuses.append(connection.getresponse().status)
            connection.close()
    return statuses


@pytest.fixture
def lab(light):
    light.kubectl("create", "serviceaccount", "client")
    yield light
    light.kubectl("delete", "serviceaccount", "client")


def test_a_key_of_one_servers_own_is_added_to_the_others(lab):
    private, public = (lab.path("cp2", f"{PKI}/sa.{suffix}") for suffix in ("key", "pub"))
    lab.run("cp2", "openssl", "ecparam", "-name", "prime256v1", "-genkey", "-out", private)
    # The flag for public keys takes a private one too.
    public.write_text(secret := private.read_text())
    lab.restart_api_server("cp2")
    assert answers(lab) == [200, 401, 401, 200]

    run = job(lab, "verify")
    assert [(finding["rule"], finding["hosts"]) for finding in run.findings()] == [(KEY, ["cp1"]), (KEY, ["cp2"])]
    assert secret.splitlines()[-3] not in (run.report_dir / "snapshot.json").read_text()
    run = job(lab, "verify", {"apiwire_kubeconfig": str(lab.path("cp1", ADMIN))}, inventory={"all": {}})
    assert [(finding["rule"], finding["subject"]) for finding in run.findings()] == [(KEY, "/openid/v1/jwks")]
    run = job(lab, "repair", {"apiwire_also_repair": KEY})
    assert run.rc == 0, run.output
    assert answers(lab) == ALL_ACCEPTED
    assert (private.read_text(), "PRIVATE" in lab.path("cp1", f"{PKI}/sa.pub").read_text()) == (secret, False)

    run = job(lab, "rollback")
    assert (run.rc, "rejects tokens that are in use" in run.report["error"]) == (2, True), run.output


@pytest.mark.long
def test_the_steps_for_an_issuer_and_an_audience_of_one_servers_own(lab):
    old = f"--{ISSUER}=https://kubernetes.default.svc.cluster.local"
    lab.replace_in_file("cp2", MANIFEST, old, f"--{ISSUER}=https://issuer.lab.test\n    - --api-audiences=vault")
    lab.restart_api_server("cp2")
    assert answers(lab) == [200, 401, 401, 200]

    findings = job(lab, "verify").findings()
    assert [(finding["rule"], finding["hosts"]) for finding in findings] == [(ISSUER, ["cp1"]), (ISSUER, ["cp2"])]
    for finding in findings:
        lab.run(finding["hosts"][0], "sh", "-c", finding["steps"][0]["command"])
        lab.restart_api_server(finding["hosts"][0])
    assert answers(lab) == ALL_ACCEPTED
    assert job(lab, "verify").findings() == []
