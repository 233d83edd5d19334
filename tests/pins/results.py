"""The fields that real runs return. Many lie deeper than the report's schema and the modules' documentation go."""

import json

import yaml
from direct import job
from lab import faults

_TYPES = {dict: "dict", list: "list", str: "str", bool: "bool", int: "number", float: "number"}


def _fields(name, value):
    yield name, {"holds": _TYPES.get(type(value))}
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(f"{name} {key}", item)
    elif isinstance(value, list):
        # Whether a list of lines is empty is no promise.
        for item in value:
            yield from _fields(f"{name} []", item) if isinstance(item, dict) else ()


def run_modules(lab, calls, **variables):
    """Call each module on cp1 under Ansible, and give the results by the module's name."""
    tasks = [{f"apiwire.k8s.{name}": options, "register": f"from_{name}"} for name, options in calls.items()]
    results = "{{ {" + ", ".join(f"'{name}': from_{name}" for name in calls) + "} | to_json }}"
    saved, playbook = lab.directory / "results.json", lab.directory / "modules.yml"
    tasks.append({"ansible.builtin.copy": {"content": results, "dest": str(saved)}})
    playbook.write_text(yaml.safe_dump([{"hosts": "cp1", "gather_facts": False, "tasks": tasks}]))
    run = lab.playbook(playbook, variables)
    assert run.rc == 0, run.output
    return json.loads(saved.read_text())


def _reports(lab):
    faults.kube_proxy_on_first_node(lab)
    yield "verify", job(lab, "verify")
    yield "repair", job(lab, "repair")
    yield "access", job(lab, "access", {"apiwire_kubeconfig": str(lab.path("cp1", "/etc/kubernetes/admin.conf"))})
    yield "migrate", job(lab, "migrate", {"apiwire_endpoint": f"{lab.lb_host}:{lab.open_port()}"})
    with lab.path("w2", "/etc/kubernetes/kubelet.conf").open("a") as kubeconfig:
        kubeconfig.write("# An edit that the rollback must leave in place.\n")
    yield "rollback", job(lab, "rollback")


def _module_results(lab):
    server = f"https://{lab.lb_host}:{lab.open_port()}"
    overrides = {"apiwire_endpoint": lab.lb_host, "apiwire_node_address": lab.address("cp1")}
    calls = {
        "node_wiring_info": {},
        "cluster_wiring_info": {},
        "endpoint_probe": {"server": server},
        "endpoint_plan": {"overrides": overrides},
        "kubeconfig_server": {"path": str(lab.path("cp1", "/root/.kube/config")), "server": server},
        "configmap_server": {"name": "cluster-info", "server": server},
        "apiserver_certificate": {"sans": ["api.example.test"]},
    }
    return run_modules(lab, calls)


def returned_fields(lab):
    """Of every job that adds fields to the report, and of every module, on a healthy light lab."""
    fields = {}
    for name, run in _reports(lab):
        fields.update(_fields(f"report of {name}", run.report))
    lab.reset()
    for name, result in _module_results(lab).items():
        fields.update(_fields(f"result of {name}", result))
    return {name.replace(str(lab.directory), ""): properties for name, properties in fields.items()}
