"""Names in the API server's certificate, on real API servers."""

import pki
import pytest
import yaml
from cryptography import x509
from direct import job
from lab.base import KUBE_PROXY, KUBEADM_CONFIG
from lab.light import LightLab
from lab.system import LabError
from pki import PKI, SERVING, dial, loaded, served
from support import contents, kubespray, shared


def cert_sans(lab):
    return yaml.safe_load(shared(lab, KUBEADM_CONFIG))["apiServer"].get("certSANs") or []


def errors(run):
    return [(found["rule"], found["hosts"]) for found in run.findings(severity="error")]


def drop_ca_keys(lab):
    authority = pki.authority(lab)
    for node in lab.control_plane:
        lab.path(node, f"{PKI}/ca.key").unlink()
    return authority


def test_names_are_added_with_the_same_key_recorded_and_retired(light):
    on_disk = light.path("cp1", "/etc/kubernetes/kubeadm-config.yaml")
    on_disk.write_text("# mine\n" + shared(light, KUBEADM_CONFIG))
    wanted = {
        "apiwire_extra_sans": ["API.example.test", "2001:db8::1"],
        "apiwire_external_endpoints": ["192.0.2.9:443"],
    }
    added = ["api.example.test", "2001:db8::1", "192.0.2.9"]
    old, before = {node: served(light, node) for node in light.control_plane}, contents(light)
    with pytest.raises(LabError, match=r"not api\.example\.test"):
        dial(light, "cp2", "api.example.test")

    rounds = []
    planned = job(light, "repair", wanted, check=True, before_round=rounds.append)
    assert errors(planned) == [("certificate-name-missing", ["cp1", "cp2"])] * 3
    assert (contents(light), "Sign" in rounds) == (before, False)

    run = light.playbook("repair", wanted, diff=True)
    assert run.rc == 0, run.output
    assert [{**change, "status": "planned"} for change in run.report["changes"]] == planned.report["changes"]
    assert "+api.example.test" in run.output
    assert "BEGIN" not in run.output
    assert not any(change["restarts"] for change in run.report["changes"])
    for node, was in old.items():
        new = served(light, node)
        assert pki.names(new) == [*pki.names(was), *added]
        assert (new.public_key().public_numbers(), new.subject) == (was.public_key().public_numbers(), was.subject)
        assert "APIVersions" in dial(light, node, "api.example.test")
    assert cert_sans(light) == yaml.safe_load(on_disk.read_text())["apiServer"]["certSANs"] == added
    assert on_disk.read_text().startswith("# mine\n")
    assert job(light, "repair", wanted).report["changes"] == []

    run = job(light, "repair", {"apiwire_retire_sans": added[:2], "apiwire_extra_sans": ["next.example.test"]})
    assert run.rc == 0, run.output
    assert pki.names(served(light, "cp2")) == [*pki.names(old["cp2"]), added[2], "next.example.test"]
    assert cert_sans(light) == [added[2], "next.example.test"]


def test_one_backend_without_the_endpoints_name_is_one_finding(light):
    pki.reissue(light, "cp2", SERVING, without=[light.lb_host])
    loaded(light, "cp2")
    with pytest.raises(LabError, match=f"not {light.lb_host}"):
        dial(light, "cp2", light.lb_host)
    assert errors(job(light, "verify")) == [("certificate-name-missing", ["cp2"])]

    # Any control-plane node that has the CA's key can sign.
    light.path("cp2", f"{PKI}/ca.key").unlink()
    run = job(light, "repair")
    assert [change["host"] for change in run.report["changes"]] == ["cp2"]
    assert "APIVersions" in dial(light, "cp2", light.lb_host)


def test_names_that_an_installer_merely_adds_or_another_node_needs_are_not_missing(light):
    variables = kubespray(light)
    variables["loadbalancer_apiserver"]["address"] = light.other_lb_host
    assert light.address("cp1") not in pki.names(served(light, "cp2"))
    assert errors(job(light, "verify", variables)) == []
    variables["supplementary_addresses_in_ssl_keys"] = [light.other_lb_host]
    assert errors(job(light, "verify", variables)) == [("certificate-name-missing", ["cp1", "cp2"])]


def test_a_name_in_kubeadm_config_that_never_arrived(light):
    config = yaml.safe_load(shared(light, KUBEADM_CONFIG))
    config["apiServer"]["certSANs"] = ["*.late.example.test"]
    light.replace_in_configmap(*KUBEADM_CONFIG, shared(light, KUBEADM_CONFIG), yaml.safe_dump(config))
    assert errors(job(light, "verify")) == [("certificate-name-not-issued", ["cp1", "cp2"])]
    assert job(light, "repair").rc == 0
    assert "APIVersions" in dial(light, "cp1", "api.late.example.test")


def test_a_name_that_kubeadm_would_forget_is_a_warning(light):
    wanted = {"apiwire_extra_sans": ["192.0.2.1"]}
    assert "192.0.2.1" in pki.names(served(light, "cp1"))
    run = job(light, "repair", wanted)
    assert (run.rc, len(run.findings("certificate-name-unrecorded", "warning")), cert_sans(light)) == (0, 1, [])
    job(light, "repair", {**wanted, "apiwire_also_repair": ["certificate-name-unrecorded"]})
    assert cert_sans(light) == ["192.0.2.1"]


def test_no_name_is_added_for_a_dead_address_or_past_a_missing_node(light):
    light.close_port(light.lb_port)
    before = contents(light)
    run = job(light, "repair", {"apiwire_endpoint": f"{light.other_lb_host}:{light.reserve_port()}"})
    assert "does not lead to this cluster" in run.findings("certificate-name-missing")[0]["fix"]
    light.open_port(light.lb_port)

    run = job(light, "repair", {"apiwire_extra_sans": ["api.example.test"]}, limit=["cp1", "w1", "w2"])
    assert "apiwire_accept_unchecked=cp2" in run.findings("certificate-name-missing")[0]["fix"]
    assert ["cp2"] in [one["hosts"] for one in run.report["out_of_scope"] if "certificate" in one["subject"]]
    assert (run.rc, contents(light)) == (2, before)


def test_a_name_in_use_is_never_retired(light):
    used = {
        light.lb_host: "endpoint",
        "kubernetes.default.svc": "pods",
        "10.96.0.1": "pods",
        light.address("cp2"): "cp2",
    }
    light.replace_in_file(
        "w2", "/etc/kubernetes/kubelet.conf", "    server:", "    tls-server-name: 192.0.2.1\n    server:"
    )
    used["192.0.2.1"] = "kubelet.conf on w2 connects to it"
    before = contents(light)
    run = job(light, "repair", {"apiwire_retire_sans": list(used)})
    fixes = {found["subject"]: found["fix"].partition("yet:")[2] for found in run.findings("certificate-name-retired")}
    assert all(why in fixes[name] for name, why in used.items()), fixes
    run = job(light, "repair", {"apiwire_retire_sans": ["cp2"]}, limit=["cp1", "cp2", "w1"])
    assert "any node may connect to it" in run.findings("certificate-name-retired")[0]["fix"]
    assert "apiwire_retire_sans" in job(light, "repair", {"apiwire_retire_sans": ["a b"]}).report["error"]
    assert contents(light) == before


def test_a_name_that_only_the_operator_uses_is_not_retired(light, tmp_path):
    assert job(light, "repair", {"apiwire_extra_sans": ["desk.lab.test"]}).rc == 0
    admin = light.path("cp1", "/etc/kubernetes/admin.conf").read_text()
    (tmp_path / "config").write_text(admin.replace("    server:", "    tls-server-name: desk.lab.test\n    server:"))
    variables = {"apiwire_retire_sans": ["desk.lab.test"], "apiwire_kubeconfig": str(tmp_path / "config")}
    assert (
        "your own kubeconfig connects to it"
        in job(light, "repair", variables).findings("certificate-name-retired")[0]["fix"]
    )
    assert "APIVersions" in dial(light, "cp1", "desk.lab.test")


def test_an_external_ca_gets_a_request_and_no_client_moves_until_it_answers(light):
    authority, wanted = drop_ca_keys(light), {"apiwire_endpoint": f"{light.other_lb_host}:{light.open_port()}"}
    request, answer = f"{PKI}/apiserver.csr", f"{PKI}/apiserver-signed.pem"
    before = contents(light)

    fix = job(light, "migrate", wanted).report["error"]
    assert fix.startswith("No client has moved")
    assert f"sign {light.path('cp2', request)} and save the result as {light.path('cp2', answer)}" in fix
    assert {key: value for key, value in contents(light).items() if key[1] != request[1:]} == before

    requests = {node: x509.load_pem_x509_csr(light.path(node, request).read_bytes()) for node in light.control_plane}
    assert "verify OK" in light.run("cp1", "sh", "-c", f"openssl req -verify -noout -in .{request} 2>&1")
    light.path("cp1", answer).write_text(pki.pem(pki.sign(requests["cp2"], authority)))
    light.path("cp2", answer).write_text(pki.pem(pki.sign(requests["cp2"], authority, without=["kubernetes"])))
    run = job(light, "migrate", wanted)
    fix = run.report["error"]
    assert run.report["changes"] == []
    assert "is for another key" in fix
    assert "lacks kubernetes;" in fix

    for node, asked in requests.items():
        light.path(node, answer).write_text(pki.pem(pki.sign(asked, authority)))
    run = job(light, "migrate", wanted)
    assert run.rc == 0, run.output
    assert wanted["apiwire_endpoint"] in shared(light, KUBE_PROXY)
    assert "APIVersions" in dial(light, "cp2", light.other_lb_host)
    assert not any(light.path("cp1", path).exists() for path in (request, answer))


def test_a_move_retires_the_old_name_last_and_a_rollback_brings_it_back_first(light):
    wanted = {"apiwire_endpoint": f"{light.other_lb_host}:{light.lb_port}", "apiwire_retire_sans": [light.lb_host]}
    before = contents(light)
    planned, run = job(light, "migrate", wanted, check=True), job(light, "migrate", wanted)
    assert (planned.rc, run.rc) == (0, 0), planned.output + run.output
    assert [one["title"] for one in run.report["changes"]] == [one["title"] for one in planned.report["changes"]]
    with pytest.raises(LabError, match=f"not {light.lb_host}"):
        dial(light, "cp1", light.lb_host)
    run = job(light, "rollback")
    assert (run.rc, contents(light)) == (0, before), run.output
    assert "APIVersions" in dial(light, "cp1", light.lb_host)


def test_a_name_that_a_second_certificate_serves_is_not_missing(light):
    pair = [light.path("cp2", f"{PKI}/{name}") for name in ("sni.pem", "apiserver.key")]
    wanted = {"apiwire_extra_sans": ["api.example.test"]}
    original = pki.read(light.path("cp2", SERVING))
    job(light, "repair", wanted)
    pair[0].write_text(light.path("cp2", SERVING).read_text())
    pki.write(light.path("cp2", SERVING), original)
    flag = f"    - --tls-sni-cert-key={pair[0]},{pair[1]}:api.example.test\n    - --tls-cert-file"
    light.replace_in_file("cp2", "/etc/kubernetes/manifests/kube-apiserver.yaml", "    - --tls-cert-file", flag)
    light.restart_api_server("cp2")
    assert "APIVersions" in dial(light, "cp2", "api.example.test")
    run = job(light, "verify", {"apiwire_extra_sans": ["api.example.test", "other.example.test"]})
    assert [found["subject"] for found in run.findings(severity="error")] == ["other.example.test"]


def test_an_ecdsa_cluster_gets_its_name():
    with LightLab(cp=1, workers=0, ecdsa=True) as lab:
        run = job(lab, "repair", {"apiwire_extra_sans": ["api.example.test"]})
        assert run.rc == 0, run.output
        assert served(lab, "cp1").signature_algorithm_oid == x509.SignatureAlgorithmOID.ECDSA_WITH_SHA256
        assert "APIVersions" in dial(lab, "cp1", "api.example.test")
