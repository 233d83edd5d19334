"""The answers to the collection's requests, by `op`. Each takes the cluster, the host and the request."""

import errno
import hashlib
import itertools
import os
from collections import Counter

from . import kubelets, network, pki, pods, texts, wire
from .api import Api
from .pki import NOW
from .product import ApiError, masked, run_query, search_api

_KUBEADM_FILES = (texts.KUBEADM_FILE, texts.JOIN_FILE, f"{texts.ETC}/kubeadm-controlplane.yaml")
_KEY_FLAGS = {
    "tls-cert-file": "tls-private-key-file",
    "client-ca-file": None,
    "requestheader-client-ca-file": None,
    "proxy-client-cert-file": "proxy-client-key-file",
    "kubelet-client-certificate": "kubelet-client-key",
    "etcd-cafile": None,
    "etcd-certfile": "etcd-keyfile",
}
_PRESENTED = ("kubelet", "admin", "controller-manager", "scheduler", "kube-proxy")


def _about(host, path):
    file = host.file(path)
    digest = hashlib.sha256(file.text.encode()).hexdigest()
    return {"digest": digest, "changed": file.changed + host.clock, "real": host.files[path].link or path}


def read_file(host, path, kind):
    file = host.file(path)
    if file.error:
        return {"kind": kind, "error": file.error, "denied": file.error == os.strerror(errno.EACCES)}
    return {"kind": kind, "text": masked(kind, file.text), **_about(host, path)}


def read_certificate(host, path, key_path):
    file = host.file(path)
    if file.error:
        return {"error": file.error, "denied": file.error == os.strerror(errno.EACCES)}
    reading = {"pem": "\n".join(pki.blocks(file.text)), **_about(host, path)}
    if not key_path:
        return reading
    if key_path not in host.files:
        state = "missing"
    elif host.file(key_path).error:
        state = "unreadable"
    else:
        state = "match" if pki.is_pair(file.text, host.text(key_path)) else "mismatch"
    return {**reading, "key": state, "key_path": key_path}


def _files(host, servers):
    kinds = dict.fromkeys(host.manifests, "manifest")
    kinds.update({path: "kubeadm" for path in _KUBEADM_FILES if path in host.files})
    kinds.update({path: "proxy" for path in (texts.NGINX, texts.HAPROXY) if path in host.files})
    kinds.update(dict.fromkeys(host.kubeconfigs.values(), "kubeconfig"))
    names = {"kubernetes", *(wire.split(server)[0] for server in servers)} - {"localhost"}
    if any(names.intersection(line.split()[1:]) for line in host.text(texts.HOSTS).splitlines()):
        kinds[texts.HOSTS] = "hosts"
    return {path: read_file(host, path, kind) for path, kind in kinds.items()}


def _certificates(host):
    keys = {}
    for flags in host.api_server_flags:
        directory = os.path.dirname(flags["client-ca-file"])
        for path in sorted(host.files):
            if path.endswith(".crt") and os.path.dirname(path) in (directory, f"{directory}/etcd"):
                keys.setdefault(path, path.removesuffix("crt") + "key")
        for flag, key_flag in _KEY_FLAGS.items():
            if flag in flags:
                keys[flags[flag]] = flags.get(key_flag) or keys.get(flags[flag])
    for client, path in host.kubeconfigs.items():
        values = texts.kubeconfig_values(host.text(path)) if client != "kube-router" else {}
        if "certificate-authority" in values:
            keys.setdefault(values["certificate-authority"], None)
        if "client-certificate" in values:
            keys[values["client-certificate"]] = values.get("client-key")
    return {path: read_certificate(host, path, key) for path, key in keys.items()}


def _connections(cluster, host, process):
    if process.connections is not None or not process.server:
        return process.connections or []
    name, port = wire.split(process.server)
    for ip in wire.resolve(cluster, host, name):
        if any(answer.stage == "done" for answer in wire.connect(cluster, host, ip, port)):
            return [[ip, port]]
    return []


def _process(cluster, host, process, pid):
    reading = {
        **{key: getattr(process, key) for key in ("name", "flags", "listens", "env")},
        "pid": pid,
        "started": process.started + host.clock,
        "connections": _connections(cluster, host, process),
    }
    if process.name == "kube-proxy":
        codes = process.codes if reading["connections"] else ["<error>"]
        metrics = {"synced": process.synced, "requests": {process.server.removeprefix("https://"): codes}}
        reading.update(service=f"https://{wire.SERVICE}", metrics=metrics if process.has_metrics else None)
    return reading


def _first_probes(cluster, host, request):
    samples, usual = request["samples"], host.kubeconfigs.get("kubelet")
    wanted = [(server, usual, samples) for server in request["servers"]]
    for client, path in host.kubeconfigs.items():
        if client in _PRESENTED:
            server = texts.kubeconfig_values(host.text(path)).get("server")
            wanted.append((server, path, samples if path == usual else 1))
    if "kube-proxy" in host.processes:
        mounted = texts.kubeconfig_values(cluster.configmap("kube-proxy")).get("server")
        wanted += [(f"https://{wire.SERVICE}", usual, samples), (mounted, usual, samples)]
    wanted.append((host.own_server, usual, 1))
    distinct = {}
    for server, credential, count in wanted:
        if server:
            spec = {"server": server, "credential": credential, "samples": count}
            distinct.setdefault((wire.split(server), credential), spec)
    return list(distinct.values())


def survey(cluster, host, request):
    reading = {"hostname": host.name, "time": NOW + host.clock, "directory": texts.ETC}
    if host.other_layout:
        return {**reading, "other_layout": host.other_layout}
    specs = _first_probes(cluster, host, request) if host.kubeconfigs or host.own_server else []
    probed_ips = [ip for spec in specs for ip in wire.resolve(cluster, host, wire.split(spec["server"])[0])]
    return {
        **reading,
        "addresses": sorted([*host.interfaces, "127.0.0.1", "::1"]),
        "virtual_addresses": cluster.readings["virtual_addresses"](cluster, host, {"addresses": probed_ips}),
        "kubeconfigs": host.kubeconfigs,
        "own_server": host.own_server,
        "files": _files(host, [spec["server"] for spec in specs]),
        "certificates": _certificates(host),
        "probes": [
            probed for spec in specs if "error" not in (probed := cluster.readings["probe"](cluster, host, spec))
        ],
        "processes": [
            _process(cluster, host, process, pid) for pid, process in enumerate(host.processes.values(), 100)
        ],
        "static_containers": [],
        "lock": None,
        "runs": [],
    }


def probe(cluster, host, spec):
    name, port = wire.split(spec["server"])
    identity, client = host.identity(spec)
    addresses = wire.resolve(cluster, host, name)
    attempts = [] if addresses else [{"stage": "resolve", "detail": "Name or service not known", "count": 1}]
    for ip in addresses:
        answers = itertools.cycle(wire.connect(cluster, host, ip, port, client))
        for answer, count in Counter(itertools.islice(answers, spec.get("samples", 1))).items():
            attempt = {key: value for key, value in vars(answer).items() if value is not None}
            if answer.certificate:
                attempt["certificate"] = pki.blocks(answer.certificate)[0] + "\n"
            if "clock" in attempt:
                attempt["skew"] = host.clock - attempt.pop("clock")
            attempts.append({"address": ip, **attempt, "count": count})
    asked = {key: value for key, value in spec.items() if key not in ("op", "ca")}
    return {**asked, "identity": identity, "addresses": addresses, "attempts": attempts}


def _way_to_the_api(cluster, host):
    """The server and the kubeconfig that work, tried in the node's own order."""
    if host.other_layout:
        raise ApiError(f"this is a {host.other_layout} node")
    credentials = [host.kubeconfigs[name] for name in ("admin", "super-admin") if name in host.kubeconfigs]
    if not credentials:
        raise ApiError(f"there is no admin.conf in {texts.ETC}")
    servers = [host.own_server, texts.kubeconfig_values(host.text(credentials[0])).get("server")]
    for server, credential in itertools.product(filter(None, servers), credentials):
        bundle = host.material(credential, "certificate-authority")
        for answer in wire.dial(cluster, host, server, host.identity({"credential": credential})[1]):
            if (
                answer.status == 200
                and pki.is_trusted(answer.certificate, bundle)
                and pki.is_in_date(answer.certificate)
            ):
                return server, credential
    raise ApiError(f"{host.own_server}: no API server answers")


def _results(cluster, queries):
    return {name: run_query(Api(cluster), query) for name, query in queries.items()}


def query(cluster, host, spec):
    server, identity = _way_to_the_api(cluster, host)
    return {"server": server, "identity": identity, "results": _results(cluster, spec["queries"])}


def search(cluster, host, spec):
    _way_to_the_api(cluster, host)
    return search_api(Api(cluster), spec["addresses"], spec["owner_fields"])


def leases(cluster, host, spec):
    """Of the leases that were seen to be overdue, those that their holders do not renew."""
    return {"stale": {path: sorted(cluster.stalled.intersection(seen)) for path, seen in spec["leases"].items()}}


def pem(cluster, host, spec):
    if spec["path"] not in host.files:
        return {"absent": True}
    return {"pem": host.text(spec["path"]), "digest": _about(host, spec["path"])["digest"]}


def operator(cluster, host, spec):
    authority = host.material(texts.ADMIN_CONF, "certificate-authority")
    return {"authority": authority, "server_name": None, "lock": None, "runs": []}


def external(cluster, host, spec):
    """The first step at which a client on the controller fails, if any."""
    name = wire.split(spec["address"])[0]
    answer = next(iter(wire.dial(cluster, host, spec["address"])), wire.Answer("resolve", detail="no such host"))
    if not answer.certificate:
        step = answer.stage
    elif not pki.is_trusted(answer.certificate, spec["authority"]):
        step = "certificate"
    elif not pki.is_in_date(answer.certificate):
        step = "dates"
    else:
        step = None if name in pki.sans_of(answer.certificate) else "name"
    return {"step": step, "detail": answer.detail or step or "", "proxy": None}


READINGS = {
    "survey": survey,
    "probe": probe,
    "handshake": probe,
    **network.READINGS,
    "query": query,
    "search": search,
    "as_kubelet": lambda cluster, host, spec: {"results": _results(cluster, spec["queries"])},
    "file": lambda cluster, host, spec: read_file(host, spec["path"], spec["kind"]),
    "certificate": lambda cluster, host, spec: read_certificate(host, spec["path"], spec.get("key_path")),
    "pem": pem,
    **pods.READINGS,
    "public_key": lambda cluster, host, spec: {"public_key": pki.public_key(host.text(spec["key_path"]))},
    "leases": leases,
    "etcd": lambda cluster, host, spec: {},
    **kubelets.READINGS,
    "firewall": lambda cluster, host, spec: {"blocks": [], "tools": ["iptables"]},
    "authorities": lambda cluster, host, spec: {"files": {}, "replacements": []},
    "earlier_workloads": lambda cluster, host, spec: {},
    "signatures": lambda cluster, host, spec: {"unsigned": 0},
    "operator": operator,
    "external": external,
}
