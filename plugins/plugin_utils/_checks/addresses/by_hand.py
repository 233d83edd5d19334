"""The commands that move one node to its new address in place, and those that correct an advertised address."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator

from ..._base.address import LOCALHOST, Address
from ..._cluster.cluster import Cluster
from ..._cluster.intent import intent
from ..._cluster.node import Node
from ..._cluster.servers import lost_addresses, sees_every_server
from ..._formats.yaml_text import load_first
from ..api_server_steps import edit_manifest
from ..certificates import pki
from ..etcd.members import Instance, instances
from ..finding import FixStep
from ..kubelets.steps import make_it_last
from .collect import KUBEADM_CONFIG, Change, files_holding

_SAVED = "/root/before-address-change"
_CONFIG = f"{_SAVED}/kubeadm-certs.yaml"
# Both of kubeadm's spellings of the entry.
_UNPIN = r"'/^ *- name: advertise-address$/,+1d; /^ *advertise-address:/d'"


def own_member(cluster: Cluster, change: Change) -> Instance | None:
    """etcd may be on a network of its own, which stays as it is."""
    own = (instance for instance in instances(cluster) if instance.host == change.host)
    return next((one for one in own if change.old in (at.host for at in one.addresses(["listen-peer-urls"]))), None)


def _member_to_ask(cluster: Cluster, own: Instance) -> Instance | None:
    """The member list changes only with a quorum."""
    if instances(cluster) == [own] and sees_every_server(cluster):
        return own
    staying = [instance for instance in instances(cluster) if instance.host not in lost_addresses(cluster)]
    is_majority = 2 * len(staying) > len(instances(cluster))
    return next((instance for instance in staying if is_majority and instance.has_quorum), None)


def lacks_quorum(cluster: Cluster, change: Change) -> bool:
    own = own_member(cluster, change)
    return bool(own and not _member_to_ask(cluster, own))


def _has_ca_keys(cluster: Cluster, change: Change) -> bool:
    purposes = (pki.Purpose.SERVING, pki.Purpose.ETCD) if own_member(cluster, change) else (pki.Purpose.SERVING,)
    signers = (pki.signer(cluster, leaf) for leaf in pki.leaves(cluster)[change.host] if leaf.purpose in purposes)
    return change.host in pki.serving(cluster) and all(by and by.host == change.host for by in signers)


def why_no_steps(cluster: Cluster, change: Change) -> str | None:
    """What to do where a node cannot be moved in place."""
    node, own = cluster.nodes[change.host], own_member(cluster, change)
    rejoin = "remove its Node and any etcd member, run `kubeadm reset` on it, and join it again"
    if len(cluster.control_plane) < 2:
        # A reset of the only control-plane node would end the cluster.
        rejoin = "replace the address in its files, its certificates and etcd's member list"
    if rebuild := cluster.installed_by.rebuild:
        return f"replace it: run {rebuild.command}"
    if own and not own.is_static_pod:
        return f"remove it and add it again with {cluster.installer}, which issues its etcd's certificates"
    if own and not all(map(own.bundle, ("cert-file", "peer-cert-file", "trusted-ca-file"))):
        return rejoin
    if not change.new:
        return "leave it with just one new address on the nodes' network, and run verify for the steps"
    if not files_holding(cluster, change):
        if node.is_control_plane:
            return rejoin
        return f"set the kubelet's --node-ip to {change.new}, and restart it"
    if node.is_control_plane and not _has_ca_keys(cluster, change):
        return f"have your CA issue its certificates for {change.new}, and {rejoin}"
    return None


def _replace(cluster: Cluster, change: Change) -> str:
    """A change of the issuer would void every token."""
    script = rf"/service-account-issuer|api-audiences/! s/\b{re.escape(change.old)}\b/{change.new}/g"
    return shlex.join(["sed", "-i", "-E", script, *files_holding(cluster, change)])


def _stop_and_save(node: Node, own: Instance | None) -> FixStep:
    """A kubelet that has not reached the API since it started would never stop the pods of an old manifest."""
    programs = f"{'etcd ' if own else ''}kube-apiserver kube-controller-manager kube-scheduler"
    directory, data = shlex.quote(node.survey["directory"]), f" {shlex.quote(own.data_dir)}" if own else ""
    stop = f"systemctl stop kubelet && pidof {programs} | xargs -r kill -KILL"
    save = f"mkdir -m 700 {_SAVED} && cp -a {directory}{data} {_SAVED}"
    text = f"On {node.name}, stop the control plane and copy its files. The copy has secrets, so delete it later."
    return FixStep(text, f"{stop} && {save}")


def _issue_certificates(cluster: Cluster, node: Node, own: Instance | None, new: str | None) -> FixStep:
    """kubeadm-config may be out of reach, so the SANs are taken from the certificates themselves."""
    serving, stored = pki.serving(cluster)[node.name], cluster.configmap("kubeadm-config")
    version = load_first(stored.text, stored.subject)["apiVersion"] if stored and cluster.kubeadm else None
    common = {"apiVersion": version or "kubeadm.k8s.io/v1beta3"}
    settings: dict[str, object] = {
        "kind": "ClusterConfiguration",
        "certificatesDir": os.path.dirname(serving.path),
        "networking": {"serviceSubnet": node.api_server_flags.get("service-cluster-ip-range")},
        "apiServer": {"certSANs": serving.certificate.names},
    }
    # Without it kubeadm asks the internet for the newest.
    if cluster.kubeadm and cluster.kubeadm.kubernetes_version:
        settings["kubernetesVersion"] = cluster.kubeadm.kubernetes_version
    paths = {"apiserver": serving.path}
    if own:
        flags = {"server": "cert-file", "peer": "peer-cert-file"}
        sans = {f"{name}CertSANs": leaf.names for name, flag in flags.items() for leaf in own.bundle(flag)[:1]}
        settings["etcd"] = {"local": sans}
        paths.update({f"etcd-{name}": own.settings[flag] for name, flag in flags.items()})
    init = {
        "kind": "InitConfiguration",
        "nodeRegistration": {"name": node.node_name},
        "localAPIEndpoint": {"advertiseAddress": new},
    }
    first, second = (shlex.quote(json.dumps({**common, **part}, separators=(",", ":"))) for part in (init, settings))
    pairs = [os.path.splitext(path)[0] + end for path in paths.values() for end in (".crt", ".key")]
    commands = [f"printf '%s\\n' {first} --- {second} > {_CONFIG}", shlex.join(["rm", *pairs])]
    commands += [f"kubeadm init phase certs {name} --config {_CONFIG}" for name in paths]
    return FixStep(f"On {node.name}, issue the certificates that name its address.", " && ".join(commands))


def _update_member(via: Instance, own: Instance, change: Change) -> FixStep:
    """kubeadm puts no etcdctl on a node. The API server works without this step, but the next join is refused."""
    port = next(at.port for at in own.addresses(["listen-peer-urls"]) if at.host == change.old)
    listens = via.addresses(["listen-client-urls"])
    server = next((at for at in listens if at.host in LOCALHOST), None) or via.addresses(["advertise-client-urls"])[0]
    files = {"--cacert": "trusted-ca-file", "--cert": "cert-file", "--key": "key-file"}
    curl = shlex.join(["curl", "-fsS", *(word for flag, name in files.items() for word in (flag, via.settings[name]))])
    url = f"{server.url.replace(change.old, change.new or '') if via is own else server.url}/v3/cluster/member"
    find = shlex.quote(rf'"ID": ?"\K\d+(?=[^}}]*//{re.escape(change.old)}:{port})')
    body = f"""'{{"peerURLs":["https://{change.new}:{port}"],"ID":"'$(echo "$list" | grep -oP {find})'"}}'"""
    command = f"until list=$({curl} -d '{{}}' {url}/list); do sleep 2; done; {curl} -d {body} {url}/update"
    return FixStep(f"On {via.host}, give etcd's member {own.name} its new peer URL.", command)


def _for_clients(cluster: Cluster, node: Node, change: Change) -> Iterator[FixStep]:
    endpoint, moved = intent(cluster).endpoint, ""
    if endpoint and node.advertised and change.new:
        new = Address(change.new, node.advertised.port)
        if endpoint.host == change.old:
            moved = str(new)
            yield FixStep(f"Give kubeconfigs outside the cluster the server {new.url}.")
        elif endpoint not in cluster.api_servers:
            yield FixStep(
                f"In the load balancer, DNS or hosts files for {endpoint}, replace {change.old} with {new.host}."
            )
    yield FixStep(
        "Once the API answers, move what else has the old address.", cluster.context.command("repair", endpoint=moved)
    )


def steps_to_move(cluster: Cluster, change: Change) -> list[FixStep]:
    node, own = cluster.nodes[change.host], own_member(cluster, change)
    restart, lasting = "systemctl daemon-reload && systemctl restart kubelet", make_it_last(cluster, "node-ip")
    if not node.is_control_plane:
        text = f"On {node.name}, give the kubelet the new address."
        return [FixStep(text, f"{_replace(cluster, change)} && {restart}"), *lasting]
    steps = [
        _stop_and_save(node, own),
        FixStep(f"On {node.name}, write the new address.", _replace(cluster, change)),
        _issue_certificates(cluster, node, own, change.new),
        FixStep(f"On {node.name}, start the kubelet.", restart),
    ]
    if own and (via := _member_to_ask(cluster, own)):
        # Before it starts, if there are others: a member that is far behind needs the leader to connect to it.
        steps.insert(len(steps) if via is own else -1, _update_member(via, own, change))
    return [*steps, *lasting, *_for_clients(cluster, node, change)]


def _kubectl(node: Node) -> str:
    return shlex.join(["kubectl", "--kubeconfig", node.survey["kubeconfigs"].get("admin", "admin.conf")])


def unpin(node: Node, place: str) -> FixStep:
    if place != KUBEADM_CONFIG:
        return FixStep(f"On {node.name}, remove the entry from {place}.", f"sed -i {_UNPIN} {shlex.quote(place)}")
    kubectl = f"{_kubectl(node)} -n kube-system"
    command = f"{kubectl} get configmap kubeadm-config -o yaml | sed {_UNPIN} | {kubectl} replace -f -"
    return FixStep(f"On {node.name}, remove the entry from kubeadm-config.", command)


def advertise(node: Node, wrong: str, own: str | None) -> FixStep:
    script = f"s/--advertise-address={wrong}/--advertise-address={own}/"
    step = edit_manifest(node, f"On {node.name}, advertise its own address", script)
    return step if own else FixStep(step.text)
