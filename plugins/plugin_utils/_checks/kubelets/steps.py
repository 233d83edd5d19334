"""The procedures that make a kubelet answer its API servers. `repair` follows none of them.

Each would open a firewall, extend trust, choose among a node's addresses or restart an API server, which is the
operator's decision. Most take the calls that failed for one cause.
"""

from __future__ import annotations

import ipaddress
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from shlex import quote

from ....module_utils._kubelet_calls import DEFAULT_TYPES
from ....module_utils._kubelet_setup import ARGUMENTS_LINE
from ..._base.address import as_ip
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..api_server_steps import adding_to_no_proxy, edit_manifest, setting_flags
from ..finding import FixStep
from ..firewall import allow_steps
from ..webhooks.queries import environment
from .collect import FailedCall, setup_of

Calls = Sequence[FailedCall]
CLIENT_CA = "authentication.x509.clientCAFile"
TYPES = "kubelet-preferred-address-types"
_EACH = "On each of these nodes"
_RESTART = "systemctl restart kubelet"
_MOST_NODES = 10


def set_kubelet_flag(cluster: Cluster, node: Node, flag: str, value: str) -> FixStep:
    setup, word = setup_of(cluster, node.name), f"--{flag}={value}"
    text = f"On {node.name}, give the kubelet {word} and restart it."
    if path := setup.get("flag_files", {}).get(flag):
        script = f's/--{flag}[= ][^ "]+/{word}/'
    elif flag not in (node.process("kubelet") or {}).get("flags", {}) and (path := setup.get("arguments_file")):
        script = f"s/{ARGUMENTS_LINE}/&{word} /"
    else:
        return FixStep(f"{text} `systemctl cat kubelet` shows where its flags are.")
    return FixStep(text, f"sed -i.bak -E {quote(script)} {quote(path)} && {_RESTART}")


def make_it_last(cluster: Cluster, name: str, otherwise: str = "") -> list[FixStep]:
    if variable := cluster.installed_by.kubelet_settings.get(name):
        return [FixStep(f"Set {variable} in the inventory likewise, or {cluster.installer}'s next run undoes this.")]
    return [FixStep(otherwise)] if otherwise else []


def _set_kubelet_field(call: FailedCall, field: str, value: str) -> FixStep:
    """For a field at the top of its configuration."""
    setting = call.setup.get("settings", {}).get(field)
    path = setting["file"] if setting else call.setup.get("config")
    if not path or not path.endswith((".yaml", ".yml", ".conf")):
        return FixStep(f"On {call.host}, set the kubelet's {field} to {value} and restart it.")
    edit = f"sed -i.bak -e {quote(f'$a {field}: {value}')} -e '/^{field}:/d' {quote(path)}"
    return FixStep(f"On {call.host}, set the kubelet's {field} and restart it.", f"{edit} && {_RESTART}")


def _on_each_node(calls: Calls, step: Callable[[FailedCall, Node], FixStep]) -> list[FixStep]:
    examined = list({call.node: call for call in calls if call.node}.items())
    steps = [step(call, node) for node, call in examined[:_MOST_NODES]]
    if len(steps) < len({call.node_name for call in calls}):
        steps.append(FixStep("Run verify with the other nodes in the play, for their commands."))
    return steps


def _servers(calls: Calls) -> list[Node]:
    return list(dict.fromkeys(call.server for call in calls if call.server))


def _edit_manifests(calls: Calls, what: str, script: Callable[[Node], str]) -> list[FixStep]:
    return [edit_manifest(server, f"On {server.name}, {what}", script(server)) for server in _servers(calls)]


def preferred_types(server: Node) -> list[str]:
    return (server.api_server_flags.get(TYPES) or DEFAULT_TYPES).split(",")


def prefer_internal_ip(calls: Calls) -> list[FixStep]:
    def script(server: Node) -> str:
        return setting_flags({TYPES: ",".join(dict.fromkeys(["InternalIP", *preferred_types(server)]))})

    lasting = "Give the flag in apiServer.extraArgs of the kubeadm-config ConfigMap too, or an upgrade undoes this."
    steps = _edit_manifests(calls, f"put InternalIP first in --{TYPES}", script)
    return [*steps, *make_it_last(calls[0].cluster, TYPES, lasting)]


@derived
def _holders(cluster: Cluster) -> Counter[str]:
    return Counter(address for node in cluster.nodes.values() for address in node.survey["addresses"])


def _better_address(call: FailedCall, node: Node) -> str | None:
    """Of the addresses that this node alone has, the nearest to the API server's."""
    near = as_ip(call.server.advertised.host) if call.server and call.server.advertised else None
    if not near:
        return None
    own = (as_ip(text) for text in node.survey["addresses"] if _holders(call.cluster)[text] == 1)
    usable = [ip for ip in own if ip and ip.version == near.version and not (ip.is_loopback or ip.is_link_local)]
    others = [ip for ip in usable if str(ip) != call.address.host]
    # The inventory's address is no virtual one, which another node may take over.
    listed = call.cluster.snapshot.hosts.get(node.name, {}).get("address")
    best = min(others, key=lambda ip: ((int(ip) ^ int(near)) >> 8, str(ip) != listed), default=None)
    return str(best) if best else None


def set_node_ip(calls: Calls) -> list[FixStep]:
    def step(call: FailedCall, node: Node) -> FixStep:
        if not (address := _better_address(call, node)):
            return FixStep(f"Give {node.name} an address that no other node has, and set the kubelet's --node-ip.")
        given = (node.process("kubelet") or {}).get("flags", {}).get("node-ip", "").split(",")
        other_family = [ip for ip in given if as_ip(ip) and (":" in ip) != (":" in address)]
        return set_kubelet_flag(call.cluster, node, "node-ip", ",".join([address, *other_family]))

    return [*_on_each_node(calls, step), *make_it_last(calls[0].cluster, "node-ip")]


def _keep_in_kubeadm(cluster: Cluster, field: str) -> list[FixStep]:
    lasting = f"Set {field} in the kubelet-config ConfigMap of kube-system too, or an upgrade undoes this."
    return make_it_last(cluster, field, lasting)


def listen_on_node_address(calls: Calls) -> list[FixStep]:
    def step(call: FailedCall, node: Node) -> FixStep:
        address = (call.direct and call.direct.ip) or call.address.host
        if "address" in call.setup.get("flag_files", {}):
            return set_kubelet_flag(call.cluster, node, "address", address)
        return _set_kubelet_field(call, "address", f'"{address}"')

    lasting = "Take `address` out of the kubelet-config ConfigMap of kube-system, if it is there."
    return [*_on_each_node(calls, step), *make_it_last(calls[0].cluster, "address", lasting)]


def _sources(calls: Calls) -> list[str]:
    return sorted({call.source for call in calls if call.source})


def _joined(steps: Iterable[FixStep]) -> list[FixStep]:
    """One step for the commands that have the same text, and those with no command last."""
    commands: dict[str, list[str]] = {}
    for step in sorted(dict.fromkeys(steps), key=lambda step: step.command is None):
        commands.setdefault(step.text, []).extend(filter(None, [step.command]))
    return [FixStep(text, " && ".join(own) or None) for text, own in commands.items()]


def allow_incoming(calls: Calls) -> list[FixStep]:
    blocks = ((call, block) for call in calls if (block := call.block(call.incoming)))
    return _joined(step for call, block in blocks for step in allow_steps(block, _EACH, call.source, call.address.port))


def allow_outgoing(calls: Calls) -> list[FixStep]:
    blocks = ((call, block) for call in calls if (block := call.outgoing_block))
    return _joined(
        step for call, block in blocks for step in allow_steps(block, f"On {call.place}", None, call.address.port)
    )


def allow_in_unit(calls: Calls) -> list[FixStep]:
    directory = "/etc/systemd/system/kubelet.service.d"
    lines = quote(f"[Service]\\nIPAddressAllow={' '.join(_sources(calls))}\\n")
    write = f"mkdir -p {directory} && printf {lines} >> {directory}/90-api-servers.conf"
    step = FixStep(f"{_EACH}, let the API servers in.", f"{write} && systemctl daemon-reload && {_RESTART}")
    return [step, *make_it_last(calls[0].cluster, "IPAddressAllow")]


def _exemptions(calls: Calls) -> str:
    hosts = sorted({call.address.host for call in calls})
    if len(hosts) > _MOST_NODES:
        prefixes = {host: f"{host}/{64 if ':' in host else 24}" for host in hosts if as_ip(host)}
        networks = {host: str(ipaddress.ip_network(prefix, strict=False)) for host, prefix in prefixes.items()}
        hosts = list(dict.fromkeys(networks.get(host, host) for host in hosts))
    return ",".join(hosts)


def bypass_proxy(calls: Calls) -> list[FixStep]:
    hosts = _exemptions(calls)
    lasting = "Add the nodes' network to NO_PROXY in the shell that runs kubeadm, which copies it at each upgrade."
    steps = _edit_manifests(
        calls, "add the nodes to the API server's NO_PROXY", lambda node: adding_to_no_proxy(environment(node), hosts)
    )
    return [*steps, *make_it_last(calls[0].cluster, "NO_PROXY", lasting)]


def request_serving_certificate(calls: Calls) -> list[FixStep]:
    return [
        *_on_each_node(calls, lambda call, _: _set_kubelet_field(call, "serverTLSBootstrap", "true")),
        *_keep_in_kubeadm(calls[0].cluster, "serverTLSBootstrap"),
        FixStep("Run verify again. It names the requests that then wait for approval."),
    ]


def approve(requests: Sequence[str]) -> list[FixStep]:
    names = " ".join(map(quote, requests))
    return [
        FixStep(
            "With kubectl, check that each request has only its own node's names.", f"kubectl describe csr {names}"
        ),
        FixStep("With kubectl, approve them.", f"kubectl certificate approve {names}"),
        FixStep("Run an approver such as kubelet-csr-approver, since Kubernetes approves no renewal by itself."),
    ]


def approve_pending(calls: Calls) -> list[FixStep]:
    return approve(sorted({call.calls["pending"][call.node_name]["name"] for call in calls}))


def present_client_certificate(calls: Calls) -> list[FixStep]:
    def script(server: Node) -> str:
        stem = os.path.join(os.path.dirname(server.api_server_flags["client-ca-file"]), "apiserver-kubelet-client")
        return setting_flags({"kubelet-client-certificate": f"{stem}.crt", "kubelet-client-key": f"{stem}.key"})

    return _edit_manifests(calls, "give the API server its kubelet client certificate", script)


def trust_cluster_ca(calls: Calls) -> list[FixStep]:
    def step(call: FailedCall, node: Node) -> FixStep:
        path, kubelet = call.setup["settings"][CLIENT_CA]["value"], node.clients["kubelet"]
        text = f"On {node.name}, add the cluster's CA to {path} and restart the kubelet."
        if not kubelet.config.ca_pem:
            return FixStep(text)
        extract = f"sed -n 's/^ *certificate-authority-data: *//p' {quote(kubelet.path)} | base64 -d"
        return FixStep(text, f"(echo; {extract}) >> {quote(path)} && {_RESTART}")

    return _on_each_node(calls, step)


def grant_kubelet_api(calls: Calls) -> list[FixStep]:
    users = sorted({certificate.common_name for call in calls for certificate in call.client_certificate[:1]})
    binding = " ".join(["--clusterrole=system:kubelet-api-admin", *(f"--user={quote(user)}" for user in users)])
    return [
        FixStep(
            f"With kubectl, give {some(users)} the built-in role for this.",
            f"kubectl create clusterrolebinding kube-apiserver-to-kubelets {binding}",
        ),
        FixStep("Wait half a minute, for which a kubelet remembers a refusal."),
    ]
