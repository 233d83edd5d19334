"""The CAs' files, on real API servers. The full lab's tests cover the processes that must restart."""

import shutil
import subprocess
import time

import pki
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from direct import job
from lab.base import CLUSTER_INFO, KUBEADM_CONFIG
from lab.system import LabError, write
from pki import PKI, SERVING
from support import contents, dial, shared

EXPIRING = {"apiwire_also_repair": "ca-expiring"}


def test_a_certificate_gets_the_services_address_again(light):
    address = light.kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}")
    recorded = shared(light, KUBEADM_CONFIG)
    pki.reissue(light, "cp2", SERVING, without=[address])
    pki.loaded(light, "cp2")
    with pytest.raises(LabError, match=f"not {address}"):
        pki.dial(light, "cp2", address)
    run = job(light, "repair")
    assert (run.rc, [change["host"] for change in run.report["changes"]]) == (0, ["cp2"]), run.output
    assert "APIVersions" in pki.dial(light, "cp2", address)
    assert shared(light, KUBEADM_CONFIG) == recorded


def test_every_expired_copy_of_a_ca_is_named_and_replaced_in_one_run(light):
    present, expired = pki.redated(light, "ca", (-400, -1))
    before = contents(light)
    files = [
        file
        for file in pki.holders(light, present)
        if "cp1" not in file.parts and file != light.path("cp2", f"{PKI}/ca.crt")
    ]
    pki.replace_in_files(files, present, pki.pem(expired))
    pki.replace_in_cluster_info(light, present, pki.pem(expired))
    with pytest.raises(LabError, match="expired"):
        dial(light, "w2")
    (finding,) = job(light, "verify").findings()
    assert (finding["rule"], finding["hosts"]) == ("ca-expired", ["cp2", "w1", "w2"])
    run = job(light, "repair")
    assert (run.rc, run.findings(), len(run.report["changes"])) == (0, [], len(files) + 1), run.output
    assert contents(light) == before
    assert "expired" in job(light, "rollback").report["error"]


def test_a_renewed_ca_keeps_old_kubeconfigs_working_and_can_be_rolled_back(light, tmp_path):
    light.replace_in_configmap(
        *KUBEADM_CONFIG, "caCertificateValidityPeriod: 87600h0m0s", "caCertificateValidityPeriod: 43800h"
    )
    short = pki.redate(light, "ca", (-400, 5))
    light.path("cp1", f"{PKI}/ca.key").unlink()
    before, own = contents(light), shutil.copy(light.path("cp1", "/etc/kubernetes/admin.conf"), tmp_path / "config")
    assert job(light, "repair").changed == 0
    assert job(light, "repair", EXPIRING, check=True).report["changes"]
    assert contents(light) == before

    variables = {**EXPIRING, "apiwire_kubeconfig": str(own)}
    run = job(light, "repair", variables)
    assert (run.rc, pki.holders(light, short)) == (0, []), run.output
    renewed = pki.authority(light, host="cp2")[0]
    assert (pki.ends(renewed) - pki.ends(short)).days == 5 * 365 - 5
    assert pki.bundle(shared(light, CLUSTER_INFO)) == [renewed]
    assert "APIVersions" in light.run("cp1", "kubectl", f"--kubeconfig={own}", "get", "--raw=/api")
    (finding,) = run.findings()
    light.run("cp1", "sh", "-ec", finding["steps"][0]["command"])
    assert pki.bundle(own.read_text()) == [renewed]

    assert (job(light, "rollback").rc, contents(light)) == (0, before)


@pytest.mark.long
def test_an_etcd_that_holds_the_expired_ca_is_told_from_one_whose_file_was_touched(light):
    etcd, present = light.pod("cp1", "etcd"), pki.authority(light, "etcd/ca")[0]
    files = pki.holders(light, present)
    for file in files:
        file.touch()
    assert job(light, "verify").findings() == []

    expired = pki.redated(light, "etcd/ca", (-400, -1))[1]
    pki.replace_in_files(files, present, pki.pem(expired))
    etcd.stop()
    etcd.log.write_text("")
    etcd.start()
    light.wait_for("etcd to refuse a client", lambda: "certificate has expired" in etcd.log.read_text())
    time.sleep(1)
    pki.replace_in_files(files, expired, pki.pem(present))
    run = job(light, "verify", {"apiwire_timeout": 3})
    etcd.stop()
    etcd.start()
    (finding,) = run.findings("ca-not-loaded", "error")
    assert "etcd refuses every new connection" in finding["cause"]


def make_intermediate(lab, directory):
    """The cluster's CA becomes one that a parent has signed, with five days left."""
    own, key = pki.authority(lab)[0], ec.generate_private_key(ec.SECP256R1())
    write(directory / "parent.key", pki.key_pem(key))
    subject = ["-subj", "/CN=parent", "-days", "9000"]
    subprocess.run(
        ["openssl", "req", "-x509", "-key", "parent.key", "-out", "parent.crt", *subject], cwd=directory, check=True
    )
    short = pki.sign(own, (pki.read(directory / "parent.crt"), key), (-400, 5))
    pki.replace_authority(lab, own, pki.pem(short))
    return short


def take_the_key_away(lab, directory):
    short = pki.redate(lab, "ca", (-400, 5))
    for node in lab.control_plane:
        shutil.move(lab.path(node, f"{PKI}/ca.key"), directory / "ca.key")
    return short


@pytest.mark.long
@pytest.mark.parametrize("arrange", [make_intermediate, take_the_key_away])
def test_a_ca_that_cannot_sign_itself_is_renewed_by_the_findings_steps(light, tmp_path, arrange):
    short, answer = arrange(light, tmp_path), light.path("cp1", f"{PKI}/ca-signed.pem")
    write(answer, pki.pem(pki.authority(light, "front-proxy-ca")[0]))
    (finding,) = job(light, "repair", EXPIRING).findings()
    assert "has another subject or key" in finding["fix"]
    assert pki.read(light.path("cp1", f"{PKI}/ca.crt")) == short

    shutil.copy(light.path("cp1", f"{PKI}/{'ca.csr' if arrange is make_intermediate else 'ca.crt'}"), tmp_path)
    subprocess.run(["sh", "-ec", finding["steps"][0]["command"]], cwd=tmp_path, check=True)
    shutil.copy(tmp_path / answer.name, answer)
    run = job(light, "repair", EXPIRING)
    assert (run.rc, run.findings(), pki.holders(light, short)) == (0, [], []), run.output
    assert pki.bundle(light.path("w1", "/etc/kubernetes/kubelet.conf").read_text()) == [
        pki.read(tmp_path / answer.name)
    ]
    assert "APIVersions" in dial(light, "w1")
    assert [path for path in (answer, answer.with_name("ca.csr")) if path.exists()] == []
