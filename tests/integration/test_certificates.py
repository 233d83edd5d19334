"""Dates and keys of certificates, on real API servers."""

import shutil
import subprocess
from datetime import datetime, timedelta, timezone

import pki
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from direct import job
from lab.system import LabError
from pki import KUBELET, PKI, SERVING, dial, loaded, served
from support import contents

ADMIN, SCHEDULER = "/etc/kubernetes/admin.conf", "/etc/kubernetes/scheduler.conf"


def found(lab, run, severity="error"):
    """The findings about certificates, and every other error, with paths as they are on the node."""
    kept = [
        one for one in run.findings(severity=severity) if severity == "error" or one["rule"].startswith(("ce", "ca"))
    ]
    return {
        (one["rule"], host, one["subject"].removeprefix(str(lab.path(host)))) for one in kept for host in one["hosts"]
    }


def ask(lab, node, kubeconfig):
    return lab.run(node, lab.programs / "kubectl", f"--kubeconfig={lab.path(node, kubeconfig)}", "get", "--raw=/api")


def new_key():
    key = ec.generate_private_key(ec.SECP256R1())
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return key.private_bytes(*form)


def test_every_expired_certificate_is_named_and_renewed_and_never_rolled_back(light):
    expired = [(node, path) for node in ("cp1", "cp2", "w1") for path in pki.leaves(light, node)]
    # cp2 runs no etcd, so its copies of etcd's own certificates are needed by nothing.
    needed = [(node, path) for node, path in expired if not (node == "cp2" and "/etcd/" in path)]
    for node, path in expired:
        pki.expire(light, node, path)
    old = {one: pki.read(pki.locate(light, *one)) for one in needed}
    for node in light.control_plane:
        loaded(light, node)
    with pytest.raises(LabError, match="expired"):
        ask(light, "w2", "/etc/kubernetes/kubelet.conf")
    assert found(light, job(light, "verify")) == {("certificate-expired", *one) for one in needed}

    rounds = []
    run = job(light, "repair", before_round=rounds.append)
    assert run.rc == 0, run.output
    assert rounds.count("Sign") == 1
    for one, was in old.items():
        new, now = pki.read(pki.locate(light, *one)), datetime.now(timezone.utc)
        assert pki.begins(new) < now - timedelta(minutes=4) < now + timedelta(days=364) < pki.ends(new)
        assert (new.public_key().public_numbers(), new.subject, list(new.extensions)) == (
            was.public_key().public_numbers(),
            was.subject,
            list(was.extensions),
        )
    assert "APIVersions" in ask(light, "cp2", ADMIN)
    assert "APIVersions" in ask(light, "w1", "/etc/kubernetes/kubelet.conf")
    assert light.path("w1", KUBELET).is_symlink()

    renewed = contents(light)
    assert "expired on" in job(light, "rollback").report["error"]
    assert contents(light) == renewed


def test_near_expiry_is_a_warning_that_is_renewed_on_request(light):
    pki.reissue(light, "cp1", ADMIN, days=(-355, 10))
    pki.reissue(light, "w1", KUBELET, days=(-355, 10))
    # A kubelet with short-lived certificates that has most of this one ahead of it, and a month and a day.
    pki.reissue(light, "w2", KUBELET, days=(-1, 6))
    pki.reissue(light, "cp2", ADMIN, days=(-334, 31))
    before = contents(light)
    run = job(light, "repair")
    assert (run.rc, contents(light)) == (0, before)
    assert found(light, run, "warning") == {
        ("certificate-expiring", "cp1", ADMIN),
        ("certificate-expiring", "w1", KUBELET),
    }
    run = job(light, "repair", {"apiwire_also_repair": ["certificate-expiring"]})
    assert (run.rc, found(light, run, "warning")) == (0, set())
    assert "APIVersions" in ask(light, "cp1", ADMIN)
    assert (job(light, "rollback").rc, contents(light)) == (0, before)


@pytest.mark.long
def test_a_certificate_that_has_expired_since_its_renewal_is_not_brought_back(light):
    pki.reissue(light, "cp1", ADMIN, days=(-355, 45 / 86400))
    old = pki.read(light.path("cp1", ADMIN))
    assert job(light, "repair", {"apiwire_also_repair": ["certificate-expiring"]}).changed
    renewed = contents(light)
    light.wait_for("its end", lambda: datetime.now(timezone.utc) > pki.ends(old) + timedelta(seconds=1))
    assert "has expired since" in job(light, "rollback").report["error"]
    assert contents(light) == renewed


def test_no_certificate_outlives_its_ca_and_none_is_renewed_under_a_dead_one(light):
    path, client = f"{PKI}/front-proxy-ca.crt", f"{PKI}/front-proxy-client.crt"
    authority = pki.authority(light, "front-proxy-ca")

    def let_ca_end_in(days):
        short = pki.sign(authority[0], authority, days=(-400, days))
        for node in light.control_plane:
            pki.write(light.path(node, path), short)
        pki.expire(light, "cp1", client)
        return short

    short = let_ca_end_in(20)
    run = job(light, "repair")
    assert pki.ends(pki.read(light.path("cp1", client))) == pki.ends(short)
    assert [one["hosts"] for one in run.findings("ca-expiring", "warning")] == [["cp1", "cp2"]]

    let_ca_end_in(-1)
    run = job(light, "repair")
    assert ([one["rule"] for one in run.findings(severity="error")], run.changed) == (
        ["ca-expired", "certificate-expired"],
        0,
    )

    # An old copy of the CA beside the present one does no harm.
    for node in light.control_plane:
        light.path(node, path).write_text(pki.pem(authority[0]) + light.path(node, path).read_text())
    run = job(light, "repair")
    assert (run.rc, run.findings("ca-expired")) == (0, [])


def test_what_an_external_ca_signed_is_left_with_steps_that_work(light, tmp_path):
    client = f"{PKI}/apiserver-kubelet-client.crt"
    pki.expire(light, "cp1", SCHEDULER)
    pki.expire(light, "cp1", client)
    pki.reissue(light, "cp2", ADMIN, days=(1, 365))
    for name in ("ca.crt", "ca.key"):
        shutil.copy(light.path("cp1", f"{PKI}/{name}"), tmp_path)
    for node in light.control_plane:
        light.path(node, f"{PKI}/ca.key").unlink()
    run = job(light, "repair")
    assert found(light, run) == {
        ("certificate-expired", "cp1", SCHEDULER),
        ("certificate-expired", "cp1", client),
        ("certificate-not-yet-valid", "cp2", ADMIN),
    }
    assert run.changed == 0

    # This lab has no scheduler to restart.
    for step in (step for finding in run.findings() for step in finding["steps"] if "crictl" not in step["command"]):
        subprocess.run(["sh", "-ec", step["command"]], cwd=tmp_path, check=True)
    assert all("APIVersions" in ask(light, *place) for place in (("cp1", SCHEDULER), ("cp2", ADMIN)))
    assert job(light, "verify").findings() == []


def test_a_key_that_is_not_the_certificates_is_found_before_the_restart_that_it_would_fail(light):
    light.path("cp2", f"{PKI}/apiserver.key").write_bytes(new_key())
    light.path("cp1", f"{PKI}/apiserver-kubelet-client.key").unlink()
    pki.reissue(light, "cp1", SCHEDULER, key=ec.generate_private_key(ec.SECP256R1()).public_key())
    with pytest.raises(LabError, match="private key"):
        ask(light, "cp1", SCHEDULER)
    others = {("certificate-key-mismatch", "cp1", path) for path in (SCHEDULER, f"{PKI}/apiserver-kubelet-client.crt")}
    assert found(light, job(light, "verify")) == {*others, ("certificate-key-mismatch", "cp2", SERVING)}

    run = job(light, "repair")
    assert found(light, run) == others
    (step,) = next(one["steps"] for one in run.findings() if one["subject"].endswith("kubelet-client.crt"))
    light.run("cp1", "sh", "-c", f"{step['command']} --kubeconfig=none")
    assert found(light, job(light, "verify")) == {("certificate-key-mismatch", "cp1", SCHEDULER)}
    assert isinstance(served(light, "cp2").public_key(), ec.EllipticCurvePublicKey)
    assert "APIVersions" in dial(light, "cp2", light.lb_host)


def test_a_certificate_on_disk_that_is_not_the_one_served(light):
    # The API server watches the old file, which has moved with its directory, so it misses the change.
    moved = light.path("cp2", "/etc/kubernetes/pki.old")
    light.path("cp2", PKI).rename(moved)
    light.run("cp2", "cp", "-a", moved, light.path("cp2", PKI))

    def missed():
        """It also reads the file once a minute, which may fall within a try."""
        pki.reissue(light, "cp2", SERVING)
        run = job(light, "verify")
        return served(light, "cp2") != pki.read(light.path("cp2", SERVING)) and run

    assert found(light, light.wait_for("a missed change", missed, 300)) == {("certificate-not-served", "cp2", SERVING)}
    # The restart spares this test the rest of the minute.
    run = job(light, "repair", before_round=lambda title: title.startswith("Wait") and light.restart_api_server("cp2"))
    assert (run.rc, run.changed) == (0, 0), run.output
    assert served(light, "cp2") == pki.read(light.path("cp2", SERVING))


def test_etcd_and_the_api_servers_load_their_renewed_certificates_with_no_restart(light):
    pki.expire(light, "cp1", f"{PKI}/etcd/server.crt")
    for node in light.control_plane:
        pki.expire(light, node, f"{PKI}/apiserver-etcd-client.crt")
    etcd = light.pod("cp1", "etcd")
    etcd.stop()
    etcd.start()
    log = light.pod("cp2").log
    light.wait_for("the API server to refuse etcd", lambda: "certificate has expired" in log.read_text())
    run = job(light, "repair", {"apiwire_timeout": 2})
    assert run.report["error"] is None, run.output
    assert "See the control plane use its new certificates" in [one["title"] for one in run.report["changes"]]
    assert not any(one["restarts"] for one in run.report["changes"])
    light.kubectl("create", "configmap", "etcd-is-back")
    light.kubectl("delete", "configmap", "etcd-is-back")
