"""Whether every API server accepts every other's tokens, and whether pods hold a token and a CA that work."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from ....module_utils._errors import InputError
from ....module_utils._mask_fields import MASK
from ....module_utils._pods import Claims, Credential
from ....module_utils._token_keys import JWKS
from ..._base.text import some
from ..._base.x509 import read_certificates, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.path import State
from ..._cluster.servers import served_by
from ..finding import ERROR, Finding, FixStep, OutOfScope, rule
from .collect import KEY_SETS, TOKEN_KEYS, pods_reading
from .keys import gaps, server_keys
from .repair import TrustKeys, show_keys

KEY, ISSUER, STALE = "service-account-key", "service-account-issuer", "pod-credential-stale"
_AUDIENCES, _KEYS = "api-audiences", "service account keys"
_UNAUTHORIZED = "Pods with such a token get 401 Unauthorized whenever they meet one of these servers."


def _key_finding(cluster: Cluster, host: str) -> Finding:
    server, gap, servers = server_keys(cluster)[host], gaps(cluster)[host], server_keys(cluster)
    signers = some([name for name, other in servers.items() if not other.signs.isdisjoint(gap.keys)])
    if not gap.unloaded:
        cause = f"The key of {signers} is not in this file, so the API server will reject its tokens after a restart."
    elif server.accepts and server.accepts >= set(gap.keys):
        cause = f"The API server has not loaded this file, and rejects the tokens signed on {signers}. {_UNAUTHORIZED}"
    else:
        cause = f"The key of {signers} is not in this file, so the API server rejects its tokens. {_UNAUTHORIZED}"
    return Finding(
        KEY,
        ERROR,
        server.files[0]["path"] if server.files else "kube-apiserver",
        cause,
        "Unless one of the keys was withdrawn on purpose, have every API server accept all of them. "
        f"This restarts those API servers, one at a time: {cluster.context.command('repair', also_repair=KEY)}",
        [host],
        expected=show_keys([*{key for other in servers.values() for key in other.signs}]),
        found=show_keys(server.accepts_now if gap.unloaded else server.accepts),
        remedies=[TrustKeys()],
        # A key that is left on one node may be one that has leaked.
        opt_in=True,
        same_cause=KEY,
    )


def _as_published(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    """With the API alone. It does not show which key signs, so only servers with no key in common are at fault."""
    replies = filter(None, (cluster.object(request.name) for request in KEY_SETS))
    key_sets = sorted({frozenset(key["kid"] for key in reply.get("keys", [])) for reply in replies}, key=sorted)
    if any(first.isdisjoint(second) for first, second in combinations(key_sets, 2)):
        repair = cluster.context.command("repair", also_repair=KEY)
        yield Finding(
            KEY,
            ERROR,
            JWKS,
            f"The API servers have no key in common, so each rejects the tokens of another. {_UNAUTHORIZED}",
            f"Add an inventory of the nodes with -i to this, which has each accept every key in use: {repair}",
            found=" or ".join(map(show_keys, key_sets)),
        )
    elif key_sets:
        yield OutOfScope(_KEYS, "The keys that the API publishes were compared. It does not show which of them sign.")
    else:
        yield OutOfScope(_KEYS, f"The run had no inventory, and {JWKS} could not be read.")


@rule(KEY)
def api_servers_accept_every_key(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    if not cluster.context.hosts:
        yield from _as_published(cluster)
    yield from (_key_finding(cluster, host) for host in gaps(cluster))
    for node in cluster.control_plane:
        server, reading = server_keys(cluster).get(node.name), cluster.reading(node.name, TOKEN_KEYS)
        if reading is None:
            yield OutOfScope(_KEYS, "The snapshot was taken without them.", [node.name])
        elif not (server and server.signs and (server.accepts or server.accepts_now)):
            files = [*reading.get("signing", []), *reading.get("verifying", [])]
            errors = (f"{file['path']}: {file['error']}" for file in files if "error" in file)
            why = reading.get("error") or next(errors, "No flag names a file with them")
            yield OutOfScope(_KEYS, f"{why}.", [node.name])


@dataclass(frozen=True)
class Issuer:
    """What an API server writes into its tokens, and looks for in others'."""

    node: Node
    # It signs as the first.
    names: list[str]
    given_audiences: list[str]

    @property
    def audiences(self) -> list[str]:
        return self.given_audiences or self.names


@derived
def _issuers(cluster: Cluster) -> list[Issuer]:
    issuers = []
    for node in cluster.control_plane:
        names, audiences = (node.api_server_flags.get(flag, "") for flag in (ISSUER, _AUDIENCES))
        # An earlier release's snapshot lacks the audiences.
        if names and MASK not in names + audiences and node.name in server_keys(cluster):
            issuers.append(Issuer(node, names.split(","), audiences.split(",") if audiences else []))
    return issuers


def _literal(text: str) -> str:
    """For either side of sed's `s|||`."""
    return "".join(f"\\{letter}" if letter in "\\|&.*[^$" else letter for letter in text)


def _add_flags(server: Issuer, names: list[str], audiences: list[str]) -> str:
    """Each new flag is a copy of the last issuer's line, so it has the manifest's own indentation and quoting."""
    flags = [f"--{ISSUER}={name}" for name in names]
    if audiences:
        # The flag adds up, and once it is given the issuers no longer stand in for it.
        kept = [] if server.given_audiences else server.names
        flags.append(f"--{_AUDIENCES}={','.join([*kept, *audiences])}")
    last = _literal(f"--{ISSUER}={server.names[-1]}")
    copies = "".join(f"p;g;s|{last}|{_literal(flag)}|;" for flag in flags)
    script = f"\\|{last}[\"']\\{{0,1\\}}$|{{h;{copies}}}"
    return shlex.join(["sed", "-i", script, server.node.api_server_manifest or ""])


def _issuer_finding(cluster: Cluster, server: Issuer) -> Finding | None:
    others = _issuers(cluster)
    names = list(dict.fromkeys(other.names[0] for other in others if other.names[0] not in server.names))
    after = server.given_audiences or [*server.names, *names]
    audiences = list(dict.fromkeys(other.audiences[0] for other in others if set(other.audiences).isdisjoint(after)))
    if not names and not audiences:
        return None
    if audiences and not server.given_audiences:
        audiences = [*names, *audiences]
    node = server.node
    flag, values, own = (ISSUER, names, server.names) if names else (_AUDIENCES, audiences, after)
    steps = [
        FixStep(
            "On these nodes, one at a time, add what is missing. Wait for each API server before the next.",
            _add_flags(server, names, audiences),
        ),
        FixStep(f"Make the same change in {cluster.installed_by.api_server_flags_setting or 'kubeadm-config'}."),
    ]
    return Finding(
        ISSUER,
        ERROR,
        node.api_server_manifest or "kube-apiserver",
        f"Its --{flag} lacks {some(values)}, which another API server puts in its tokens. {_UNAUTHORIZED}",
        "Have every API server accept every issuer and audience that is in use.",
        [node.name],
        expected=", ".join([*own, *values]),
        found=", ".join(own),
        steps=steps if node.api_server_manifest else (),
    )


@rule(ISSUER)
def api_servers_accept_every_issuer(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    yield from filter(None, (_issuer_finding(cluster, server) for server in _issuers(cluster)))
    compared = {server.node.name for server in _issuers(cluster)}
    if hosts := [host for host in server_keys(cluster) if host not in compared]:
        yield OutOfScope("service account issuers", f"--{ISSUER} or --{_AUDIENCES} could not be read.", hosts)


class CredentialFault(NamedTuple):
    state: State
    what: str
    # The rule that is the cause, if it has a finding.
    follows_from: str


def _ca_fault(cluster: Cluster, pem: str) -> CredentialFault | None:
    """Go checks a CA's dates too."""
    try:
        anchors = [ca for ca in read_certificates(pem, "ca.crt") if ca.valid_at(cluster.now)]
    except InputError:
        anchors = []
    ours = [served for served in served_by(cluster) if trusted(served, cluster.authority, cluster.intermediates)]
    if all(trusted(served, anchors, cluster.intermediates) for served in ours):
        return None
    cause = "pod-ca-stale" if any(ca.valid_at(cluster.now) for ca in cluster.authority) else "ca-expired"
    return CredentialFault(State.OTHER_CA, "a ca.crt that does not verify the API servers", cause)


def _token_fault(cluster: Cluster, token: Claims) -> CredentialFault | None:
    if any(keys.accepts_now and token["key_id"] not in keys.accepts_now for keys in server_keys(cluster).values()):
        return CredentialFault(State.UNAUTHORIZED, "a token whose key an API server does not accept", KEY)
    if any(token["issuer"] not in server.names for server in _issuers(cluster)):
        return CredentialFault(State.UNAUTHORIZED, "a token whose issuer an API server does not accept", ISSUER)
    return None


def _credentials(cluster: Cluster, host: str) -> list[Credential]:
    return (pods_reading(cluster, host) or {}).get("credentials", [])


@derived
def _bundle_faults(cluster: Cluster) -> dict[str, CredentialFault | None]:
    """Every node has the same few bundles."""
    bundles = {credential["ca"] for host in cluster.nodes for credential in _credentials(cluster, host)}
    return {pem: _ca_fault(cluster, pem) for pem in bundles}


def credential_faults(cluster: Cluster, host: str) -> list[CredentialFault]:
    """Of what this node's pods hold, in the order in which a request would meet them."""
    credentials = _credentials(cluster, host)
    faults = [_bundle_faults(cluster)[credential["ca"]] for credential in credentials]
    faults += [_token_fault(cluster, credential["token"]) for credential in credentials]
    return [fault for fault in dict.fromkeys(faults) if fault]


@rule(STALE)
def pods_hold_credentials_that_work(cluster: Cluster) -> Iterator[Finding]:
    steps = [
        FixStep("On each of these nodes in turn, have the kubelet fetch them anew.", "systemctl restart kubelet"),
        FixStep("Restart any pod that goes on failing, since some programs read these files only at their start."),
    ]
    for host in cluster.nodes:
        for fault in credential_faults(cluster, host):
            yield Finding(
                STALE,
                ERROR,
                "/var/run/secrets/kubernetes.io/serviceaccount",
                f"Pods on these nodes hold {fault.what}.",
                "The kubelet brings a new CA within two minutes, and a new token within an hour, or at its restart.",
                [host],
                follows_from=fault.follows_from,
                steps=steps,
            )
