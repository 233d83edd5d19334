"""A Pharos cluster.yml. Every client connects to localhost:6443, which on a worker is pharos-proxy."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._errors import InputError
from .._base.address import Address, as_ip, canonical_host, split_address
from .._base.text import some
from .._base.variables import VariableError, as_text
from .._formats.fields import Field
from . import fields, kubeadm
from .installer import Installer, NodeFacts, ObjectLabel, Rebuild
from .model import (
    CONTROL_PLANE,
    DEFAULT_PORT,
    WORKER,
    Cluster,
    Context,
    Endpoint,
    Inventory,
    Layout,
    Node,
    Owner,
    StoredOwner,
    Variables,
)

VARIABLE = "apiwire_pharos_config"
_PROXY_MANIFEST = "pharos-proxy.yaml"
_SERVICES, _PODS = "10.96.0.0/12", "10.32.0.0/12"
_HOSTS, _PRIVATE_ADDRESS = f"hosts in {VARIABLE}", f"private_address in {VARIABLE}"
_ROLES = {"master": CONTROL_PLANE, "worker": WORKER}
_REGION = "failure-domain.beta.kubernetes.io/region"


@dataclass(frozen=True)
class _Host:
    role: str
    address: str
    private_address: str
    private_interface: str
    region: str


def _read(variables: Variables) -> Field:
    documents = fields.read_documents(variables, VARIABLE) or []
    if len(documents) != 1 or not documents[0]["hosts"].value:
        raise VariableError(VARIABLE, "must be the text of a cluster.yml with hosts, not its path")
    return documents[0]


def _hosts(config: Field) -> list[_Host]:
    hosts = []
    for entry in config["hosts"].each():
        role = entry["role"].raw()
        if role not in _ROLES or not entry["address"].raw():
            raise VariableError(entry.name, "needs an address, and the role master or worker")
        with fields.blaming(entry.name):
            address = canonical_host(entry["address"].raw())
            private = entry["private_address"].raw() and canonical_host(entry["private_address"].raw())
        region = as_text(entry["labels"][_REGION].value, entry.name)
        hosts.append(_Host(_ROLES[role], address, private, entry["private_interface"].raw(), region))
    if not any(host.role == CONTROL_PLANE for host in hosts):
        raise VariableError(_HOSTS, "has no host with the role master")
    return hosts


def _spelling(text: str) -> str:
    return str(as_ip(text) or text.lower().removesuffix("."))


def _api_endpoint(config: Field, context: Context) -> str | None:
    written, variable = config["api"]["endpoint"].raw(), config["api"]["endpoint"].name
    # Pharos hands it to kubeadm as a SAN, so it cannot carry a port.
    kubeadm.accepted_sans([written], variable, context.problems)
    try:
        return split_address(written)[0]
    except InputError:
        return None


def read_cluster(variables: Variables, context: Context) -> Cluster:
    config = _read(variables)
    masters = [host for host in _hosts(config) if host.role == CONTROL_PLANE]
    external = _api_endpoint(config, context)
    return Cluster(
        endpoint=Endpoint("localhost", DEFAULT_PORT, VARIABLE),
        sans=(external,) if external else (),
        external_endpoints=(Address(external, DEFAULT_PORT),) if external else (),
        provider="pharos-proxy",
        owner=Owner(
            sans_setting="api.endpoint",
            apply="pharos up",
            address=Address(external or masters[0].address, DEFAULT_PORT),
            address_setting="api.endpoint",
            node_sans=tuple(name for host in masters for name in (host.address, host.private_address)),
        ),
    )


def _interface_address(host: _Host, variables: Variables) -> str:
    interface = fields.fact(variables, host.private_interface.replace("-", "_")) if host.private_interface else None
    ipv4 = interface.get("ipv4") if isinstance(interface, dict) else None
    return fields.as_address(ipv4.get("address"), f"ansible_{host.private_interface}") if isinstance(ipv4, dict) else ""


def _control_plane_node(host: _Host, variables: Variables, config: Field, regions: int, context: Context) -> Node:
    interface = _interface_address(host, variables)
    peer = host.private_address or (interface if host.private_interface else host.address)
    advertised = peer if regions == 1 else host.address
    if not advertised:
        context.problems.error(
            "node-address-unknown",
            _PRIVATE_ADDRESS,
            f"The address on {host.private_interface} of {host.address} is not known. Gather facts, or set "
            f"{_PRIVATE_ADDRESS}.",
        )
    elif not as_ip(advertised):
        context.problems.error(
            "kubeadm-config-rejected",
            _PRIVATE_ADDRESS,
            f"Pharos would advertise {advertised}, and kubeadm takes only an IP address there. Set "
            f"{_PRIVATE_ADDRESS} to one.",
        )
    services = config["network"]["service_cidr"]
    names = [
        *kubeadm.service_names("cluster.local"),
        fields.service_address(services.raw() or _SERVICES, services.name),
        host.address,
        host.private_address,
        interface,
        as_text(fields.fact(variables, "hostname"), "ansible_hostname"),
    ]
    return Node(
        CONTROL_PLANE,
        api=Address(advertised, DEFAULT_PORT) if advertised else None,
        sans=tuple(kubeadm.accepted_sans(names, _HOSTS, context.problems)),
        address_variable=_PRIVATE_ADDRESS,
    )


def read_layout(inventory: Inventory, context: Context) -> Layout:
    """cluster.yml lists the nodes. One that is also in the inventory takes its name there, and its facts."""
    config = _read(inventory.shared)
    hosts = sorted(_hosts(config), key=lambda host: host.role != CONTROL_PLANE)
    names: dict[str, str] = {}
    for name in inventory.roles or inventory.groups["all"]:
        for known_as in filter(None, (fields.text(inventory.variables(name), "ansible_host"), name)):
            names[_spelling(known_as)] = str(name)
    regions = len({host.region for host in hosts})
    nodes = {}
    for host in hosts:
        known = names.get(host.address) or names.get(host.private_address)
        if host.role == WORKER:
            nodes[known or host.address] = Node(WORKER, proxy_port=DEFAULT_PORT)
        else:
            variables = inventory.variables(known) if known else {}
            nodes[known or host.address] = _control_plane_node(host, variables, config, regions, context)
    if unlisted := [name for name in inventory.roles if name not in nodes]:
        context.problems.warning(
            "hosts-disagree",
            _HOSTS,
            f"No entry of {_HOSTS} has the name or ansible_host of {some(unlisted)}. Add them, or "
            "set ansible_host to their address there.",
        )
    services, pods = config["network"]["service_cidr"], config["network"]["pod_network_cidr"]
    ranges = fields.ranges("service", [services.raw() or _SERVICES], services.name)
    ranges += fields.ranges("pod", [pods.raw() or _PODS], pods.name)
    return Layout(nodes, kubelet_local=False, ranges=tuple(ranges))


def _built(node: NodeFacts) -> bool:
    has_proxy = any(path.endswith(f"/manifests/{_PROXY_MANIFEST}") for path in node.files)
    return has_proxy or any("/etc/pharos/" in value for value in node.api_server_flags.values())


def _explain_address(owner: StoredOwner, why: str, works: str | None, proxy: str | None) -> tuple[str, str]:
    return (
        f"Pharos writes this address into the operator's kubeconfig, but from the controller {why}.",
        f"Set {owner['dials_setting']} to a name that leads to a master from outside, then run {owner['apply']}.",
    )


PHAROS = Installer(
    name="pharos",
    markers=(VARIABLE,),
    built=_built,
    read_cluster=read_cluster,
    read_layout=read_layout,
    stands_alone=True,
    proxy_manifests=(_PROXY_MANIFEST,),
    etcd_binds_advertised_address=False,
    rebuild=Rebuild("api.endpoint", "pharos up"),
    object_label=ObjectLabel("pharos.kontena.io/stack", None, "Pharos", "cluster.yml, which `pharos up` applies"),
    explain_address=_explain_address,
)
