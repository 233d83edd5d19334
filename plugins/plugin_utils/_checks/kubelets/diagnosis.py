"""Why an API server's call to a kubelet failed. Where no cause is proved, what was seen."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..._base.address import as_ip
from ..._base.x509 import issued_by, trusted
from ..._cluster.node import Node
from ..._cluster.path import Attempt, State
from ..finding import FixStep
from ..firewall import describe_block
from ..network.mtu import MTU
from ..webhooks.queries import proxied
from ..webhooks.targets import certificates_in
from . import steps
from .collect import FailedCall
from .identity import NODE_USER

ADDRESS, UNREACHABLE = "kubelet-address", "kubelet-unreachable"
CERTIFICATE, UNAUTHORIZED = "kubelet-certificate", "kubelet-unauthorized"
APPROVE = "Approve the requests."
_READ_LOG = "Read `journalctl -u kubelet` on these nodes."
_NO_CERTIFICATE = "The kubelets have no serving certificate."
_ENDINGS = {State.REFUSED: "is refused", State.TIMEOUT: "times out", State.NO_ROUTE: "finds no route"}


@dataclass(frozen=True)
class Diagnosis:
    """It names no node and no address, so that it is equal for all the calls that have one cause."""

    rule: str
    # The path's status in the report. One rule can end calls differently, since a node limits its ICMP errors.
    state: State = field(compare=False)
    why: str
    fix: str
    steps: Callable[[Sequence[FailedCall]], list[FixStep]] | None = None
    follows_from: str | None = None


def _wrong_address(call: FailedCall, state: State, why: str) -> Diagnosis:
    if not call.server:
        fix = "Give each of these kubelets a --node-ip that its node alone has. For the commands, give an inventory."
        return Diagnosis(ADDRESS, state, why, fix)
    if call.failure["address_type"] == "InternalIP" or steps.preferred_types(call.server)[0] == "InternalIP":
        fix = "Give each of these kubelets a --node-ip that its node alone has."
        return Diagnosis(ADDRESS, state, why, fix, steps.set_node_ip)
    return Diagnosis(ADDRESS, state, why, "Have the API server use each Node's InternalIP.", steps.prefer_internal_ip)


def _picked(call: FailedCall) -> str:
    return f"It picks each Node's {call.failure['address_type']}" if call.server else "It picks an address of the Node"


def _another_kubelet(call: FailedCall) -> Diagnosis:
    return _wrong_address(call, State.WRONG_NAME, f"{_picked(call)}, where another node's kubelet answers.")


def _refusal(why: str, fix: str, procedure: Callable[[steps.Calls], list[FixStep]] | None = None) -> Diagnosis:
    return Diagnosis(UNAUTHORIZED, State.UNAUTHORIZED, why, fix, procedure)


def _own_credential(call: FailedCall, server: Node) -> Diagnosis | None:
    flags, chain = server.api_server_flags, call.client_certificate
    if not (path := flags.get("kubelet-client-certificate")):
        issued = any(os.path.basename(name) == "apiserver-kubelet-client.crt" for name in server.certificates)
        fix = "Set --kubelet-client-certificate and --kubelet-client-key."
        return _refusal("It presents no client certificate.", fix, steps.present_client_certificate if issued else None)
    if chain and not chain[0].valid_at(call.cluster.now):
        cause = "certificate-expired" if call.cluster.now > chain[0].not_after else "certificate-not-yet-valid"
        return Diagnosis(UNAUTHORIZED, State.UNAUTHORIZED, f"{path} is not in date.", "Renew it.", follows_from=cause)
    return None


def _untrusted_client(call: FailedCall, server: Node) -> Diagnosis | None:
    chain, settings = call.client_certificate, call.setup.get("settings")
    if not chain or settings is None:
        return None
    if steps.CLIENT_CA not in settings:
        fix = f"Set {steps.CLIENT_CA} in their configuration to the cluster's ca.crt, and restart them."
        return _refusal("The kubelets have no CA for client certificates.", fix)
    if trusted(chain[0], certificates_in(call.setup.get("client_ca", "")), chain[1:]):
        return None
    if trusted(chain[0], call.cluster.authority, chain[1:]):
        why = f"The kubelets' client CA, {settings[steps.CLIENT_CA]['value']}, lacks the cluster's CA."
        return _refusal(why, "Add the cluster's CA to that file.", steps.trust_cluster_ca)
    path = server.api_server_flags["kubelet-client-certificate"]
    fix = (
        f"Run `kubeadm certs renew apiserver-kubelet-client --cert-dir {os.path.dirname(path)}` on the API server's "
        "node. It takes up the new certificate within five minutes."
    )
    return _refusal(f"Neither the kubelets' client CA nor the cluster's signed {path}.", fix)


def _refused_by_kubelet(call: FailedCall, status: int) -> Diagnosis:
    """A kubelet that allows anonymous requests answers 403, not 401, to a certificate that it does not accept."""
    if call.server and (known := _own_credential(call, call.server) or _untrusted_client(call, call.server)):
        return known
    if status == 401:
        fix = f"Compare the issuer of --kubelet-client-certificate with the kubelets' {steps.CLIENT_CA}."
        return _refusal("The kubelets do not accept its client certificate.", fix)
    fix = "Bind the ClusterRole system:kubelet-api-admin to the user of --kubelet-client-certificate."
    if call.client_certificate and "settings" in call.setup:
        return _refusal("The kubelets accept its certificate, but no role allows it.", fix, steps.grant_kubelet_api)
    return _refusal("The kubelets forbid its request.", fix)


def _listens_elsewhere(node: Node, ip: str, port: int) -> bool:
    listens = (node.process("kubelet") or {}).get("listens", [])
    addresses = [address for address, own_port in listens if own_port == port]
    return bool(addresses) and {ip, "::", "0.0.0.0"}.isdisjoint(addresses)


def _stopped_on_the_way(call: FailedCall, direct: Attempt) -> Diagnosis:
    state, port, node, ip = direct.state, call.address.port, call.node, direct.ip or ""
    seen = f"A connection to port {port} {_ENDINGS[state]}"
    outgoing, incoming = call.outgoing_block, call.block(call.incoming)
    if outgoing and outgoing["certain"]:
        why = f"On the API server's own node, {describe_block(outgoing)} stops its connections to port {port}."
        return Diagnosis(UNREACHABLE, state, why, "Allow the connection.", steps.allow_outgoing)
    if node and as_ip(ip) not in map(as_ip, node.survey["addresses"]):
        return _wrong_address(call, state, f"{_picked(call)}, which is on none of that node's interfaces.")
    if incoming and incoming["certain"]:
        why = f"On these nodes, {describe_block(incoming)} stops its connections to port {port}."
        return Diagnosis(UNREACHABLE, state, why, "Allow the connection.", steps.allow_incoming)
    if node and _listens_elsewhere(node, ip, port):
        why = f"{seen}: the kubelets listen on another address than the one in their Node."
        return Diagnosis(UNREACHABLE, state, why, "Correct the kubelets' `address`.", steps.listen_on_node_address)
    if call.source in call.setup.get("denied", ()):
        why = f"{seen}: IPAddressDeny in kubelet.service keeps the API server out."
        return Diagnosis(UNREACHABLE, state, why, "Add its address to IPAddressAllow.", steps.allow_in_unit)
    if doubtful := incoming or outgoing:
        seen += f", and {describe_block(doubtful)} may be what stops it"
    fix = f"Let the API servers reach TCP port {port} of these nodes: check routes, security groups and firewalls."
    if not node:
        fix += " With these nodes in the play, verify reads their own firewalls."
    return Diagnosis(UNREACHABLE, state, f"{seen}.", fix)


def _new_certificate(call: FailedCall, state: State, why: str) -> Diagnosis:
    settings = call.setup.get("settings", {})
    if call.node_name in call.calls.get("pending", {}):
        why += " Their requests for one wait for approval."
        return Diagnosis(CERTIFICATE, state, why, APPROVE, steps.approve_pending)
    asks = settings.get("serverTLSBootstrap", {"value": ""})["value"] == "true"
    if asks or state is State.NO_TLS:
        fix = "They ask the cluster for one, so see what became of their requests: `kubectl get csr`."
        return Diagnosis(CERTIFICATE, state, why, fix)
    if "tlsCertFile" in settings:
        return Diagnosis(CERTIFICATE, state, why, f"Issue {settings['tlsCertFile']['value']} again.")
    fix = "Have the kubelets ask the cluster for their certificates."
    return Diagnosis(CERTIFICATE, state, why, fix, steps.request_serving_certificate)


def _has_bad_certificate(direct: Attempt) -> bool:
    has_none = direct.state is State.NO_TLS and direct.alert == "TLSV1_ALERT_INTERNAL_ERROR"
    return has_none or direct.state in (State.OTHER_CA, State.WRONG_NAME, State.EXPIRED)


def _serving_certificate(call: FailedCall, direct: Attempt) -> Diagnosis:
    served = direct.certificate
    if served and served.common_name.startswith(NODE_USER) and served.common_name != NODE_USER + call.node_name:
        return _another_kubelet(call)
    if not served:
        why = _NO_CERTIFICATE
    elif direct.state is State.OTHER_CA:
        # A kubelet makes a CA of its own for the purpose, and names it after itself.
        is_own = issued_by(served, served) or "-ca@" in served.issuer
        which = "are self-signed" if is_own else "are from another CA"
        why = f"It verifies kubelets with --kubelet-certificate-authority, and their certificates {which}."
    elif direct.state is State.WRONG_NAME:
        why = f"{_picked(call)}, which the kubelets' serving certificates lack."
    else:
        why = "The kubelets' serving certificates are not in date."
    return _new_certificate(call, direct.state, why)


def _by_direct_call(call: FailedCall, direct: Attempt) -> Diagnosis:
    pinned = call.failure["direct"].get("pinned")
    if pinned and set(pinned).isdisjoint(call.failure["direct"]["probe"]["addresses"]):
        why = f"{_picked(call)}, for which its container has an old copy of /etc/hosts."
        return _wrong_address(call, State.NO_ROUTE, why)
    if direct.state is State.UNRESOLVED:
        return _wrong_address(call, direct.state, f"{_picked(call)}, which does not resolve where it runs.")
    if call.leads_to_itself:
        return _wrong_address(call, State.WRONG_NAME, f"{_picked(call)}, which leads to its own loopback.")
    if direct.mtu:
        why = f"A link on the way drops packets of over {direct.mtu} bytes, and no ICMP message says so."
        return Diagnosis(UNREACHABLE, direct.state, why, "Give every link on the way the same MTU.", follows_from=MTU)
    if call.stops_on_the_way:
        return _stopped_on_the_way(call, direct)
    if _has_bad_certificate(direct):
        return _serving_certificate(call, direct)
    if direct.state in (State.NO_TLS, State.TIMEOUT):
        fix = f"{_READ_LOG} If it shows nothing, check the MTU between the nodes."
        return Diagnosis(UNREACHABLE, direct.state, "It connects, but no TLS handshake completes.", fix)
    why = "Its node does get a TLS connection to them."
    return Diagnosis(UNREACHABLE, State.UNHEALTHY, why, f"{_READ_LOG} Then read the API server's log.")


def _at_the_handshake(call: FailedCall) -> Diagnosis | None:
    """An API server that complains of the certificate got through its tunnel or proxy."""
    has_none = "tls: internal error" in call.failure["message"]
    if not has_none and "x509:" not in call.failure["message"]:
        return None
    if call.direct:
        return _serving_certificate(call, call.direct) if _has_bad_certificate(call.direct) else None
    if has_none:
        return _new_certificate(call, State.NO_TLS, _NO_CERTIFICATE)
    why = "It verifies kubelets with --kubelet-certificate-authority, and refuses their certificates."
    return _new_certificate(call, State.OTHER_CA, why)


def diagnose(call: FailedCall) -> Diagnosis:
    if "answered_by" in call.failure:
        return _another_kubelet(call)
    if status := call.kubelet_status:
        if status in (401, 403):
            return _refused_by_kubelet(call, status)
        if call.failure["message"].startswith("Authorization error"):
            why = "The kubelets cannot ask the API server whether it is allowed, so their own path to it fails."
            return _refusal(why, f"Run verify with these nodes in the play. {_READ_LOG}")
        return Diagnosis(UNREACHABLE, State.UNHEALTHY, f"It is answered with HTTP {status}.", _READ_LOG)
    if not call.failure["host"]:
        return _wrong_address(call, State.UNRESOLVED, f"Their Nodes have no address of a type in --{steps.TYPES}.")
    if refused := _at_the_handshake(call):
        return refused
    if call.calls.get("tunnel"):
        why = "Its egress selector sends these calls through a tunnel."
        fix = "Read the logs of konnectivity-server and of its agents, which must reach the kubelets' port."
        return Diagnosis(UNREACHABLE, State.NO_ROUTE, why, fix, follows_from="konnectivity-server")
    if call.server and proxied(call.server, call.address):
        why = "HTTPS_PROXY sends these calls to a proxy, since its NO_PROXY lacks the nodes."
        return Diagnosis(UNREACHABLE, State.NO_ROUTE, why, "Add them to NO_PROXY.", steps.bypass_proxy)
    if call.direct:
        return _by_direct_call(call, call.direct)
    state = State.NO_ROUTE if call.failure["status"] else State.TIMEOUT
    fix = "Run verify with an inventory of the nodes, which shows their routes, firewalls and certificates."
    return Diagnosis(UNREACHABLE, state, "The API alone does not show why.", fix)
