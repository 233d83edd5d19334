"""The module apiserver_certificate, under Ansible."""

import json

import pki
import yaml
from cryptography import x509
from direct import job
from lab.base import KUBEADM_CONFIG
from pki import PKI, SERVING, dial, ends, served
from support import shared

NAMES = {"sans": ["api.example.test", "192.0.2.9"]}


def play(lab, tmp_path, hosts, tasks):
    """Run the module once for each of `tasks`, which is by name, and return the run and each host's results."""
    steps = [
        {"apiwire.k8s.apiserver_certificate": options, "register": name, "ignore_errors": True, **more}
        for name, (options, more) in tasks.items()
    ]
    results = "{{ {" + ", ".join(f"'{name}': {name}" for name in tasks) + "} | to_json }}"
    steps.append({"copy": {"content": results, "dest": f"{tmp_path}/{{{{ inventory_hostname }}}}.json"}, "diff": False})
    (tmp_path / "play.yml").write_text(yaml.safe_dump([{"hosts": hosts, "gather_facts": False, "tasks": steps}]))
    run = lab.playbook(tmp_path / "play.yml", diff=True)
    assert run.rc == 0, run.output
    return run, {host: json.loads((tmp_path / f"{host}.json").read_text()) for host in hosts}


def test_it_adds_names_on_all_nodes_at_once_and_renews(light, tmp_path):
    pki.reissue(light, "cp2", SERVING, days=(-355, 10))
    options = {**NAMES, "renew": True}
    tasks = {"planned": (options, {"check_mode": True}), "made": (options, {}), "again": (options, {})}
    run, results = play(light, tmp_path, ["cp1", "cp2", "w1"], tasks)

    assert "has no API server" in results["w1"]["made"]["msg"]
    for node in light.control_plane:
        assert [results[node][name]["changed"] for name in tasks] == [True, True, False], run.output
        made = results[node]["made"]
        assert (made["added"], made["renewed"]) == (NAMES["sans"], node == "cp2")
        assert made["certificate"]["not_after"] == ends(served(light, node)).strftime("%FT%TZ")
        assert "APIVersions" in dial(light, node, "192.0.2.9")
    assert yaml.safe_load(shared(light, KUBEADM_CONFIG))["apiServer"]["certSANs"] == NAMES["sans"]
    assert "+api.example.test" in run.output
    assert "BEGIN" not in run.output

    job(light, "rollback", {"apiwire_run_id": results["cp1"]["made"]["run_id"]})
    assert "192.0.2.9" not in pki.names(served(light, "cp1"))


def test_it_asks_an_external_ca_and_takes_its_answer(light, tmp_path):
    authority, options = pki.authority(light), {**NAMES, "record": False}
    light.path("cp1", f"{PKI}/ca.key").unlink()
    _, results = play(light, tmp_path, ["cp1"], {"asked": (options, {}), "bad": ({"sans": ["a b"]}, {})})
    assert results["cp1"]["asked"]["failed"]
    assert "apiserver-signed.pem" in results["cp1"]["asked"]["msg"]
    assert "neither a DNS name nor an IP address" in results["cp1"]["bad"]["msg"]

    request = x509.load_pem_x509_csr(light.path("cp1", f"{PKI}/apiserver.csr").read_bytes())
    light.path("cp1", f"{PKI}/apiserver-signed.pem").write_text(pki.pem(pki.sign(request, authority)))
    play(light, tmp_path, ["cp1"], {"taken": (options, {})})
    assert "APIVersions" in dial(light, "cp1", "api.example.test")
    assert "certSANs" not in shared(light, KUBEADM_CONFIG)
