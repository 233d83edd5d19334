"""How the API servers identify themselves to aggregated APIs: their flags, certificates and allowed names."""

from __future__ import annotations

import csv
import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cryptography.x509 import ExtendedKeyUsage
from cryptography.x509.oid import ExtendedKeyUsageOID

from ....module_utils._errors import InputError
from ....module_utils._files import digest
from ....module_utils._mask_fields import MASK
from ..._base.rounds import API
from ..._base.text import some
from ..._base.x509 import Certificate, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.edit_target import EditTarget, editing, in_file
from ..._cluster.node import Node
from ..._cluster.servers import absent_nodes, sees_every_server
from ..._formats.kubeadm import set_api_server_arg
from ..._formats.manifest import set_flag
from ..._repair.model import Action, Phase, Reload, Remedy, Step
from ..api_server_steps import IN_TURN, edit_manifest, setting_flags
from ..certificates.pki import is_out_of_date
from ..finding import ERROR, WARNING, Finding, FixStep, rule
from . import queries
from .backends import allows, backend_probes
from .collect import mixes
from .queries import api_server_nodes, is_managed
from .service_rules import fault, listed
from .targets import Caller, callers, certificates_in, what_is_blocked

SUBJECT = "ConfigMap/kube-system/extension-apiserver-authentication"
NAMES, CA = "requestheader-allowed-names", "requestheader-client-ca-file"
NEEDED_FLAGS = (CA, "requestheader-username-headers", "proxy-client-cert-file", "proxy-client-key-file")
# How Go words the alerts of a server that turns down a client's certificate.
_ALERT = re.compile(r"remote error: tls: (?:bad|unknown|unsupported|expired|revoked)? ?certificate[a-z ]*")
_AS_NOBODY = re.compile(r"system:anonymous|bad status from \S+ 401")
_KUBEADM_DEFAULT = "front-proxy-client"


@dataclass(frozen=True)
class FrontProxy:
    node: Node
    missing: list[str]
    chain: tuple[Certificate, ...]
    authority: tuple[Certificate, ...]
    # None if the flag was masked.
    names: list[str] | None

    @property
    def path(self) -> str:
        return self.node.api_server_flags["proxy-client-cert-file"]


def names_in_flag(value: str) -> list[str] | None:
    return None if MASK in value else next(csv.reader([value]), [])


@derived
def front_proxies(cluster: Cluster) -> list[FrontProxy]:
    proxies = []
    for node in api_server_nodes(cluster):
        flags = node.api_server_flags
        chain, authority = (node.certificates.get(flags.get(flag, ""), ()) for flag in ("proxy-client-cert-file", CA))
        missing = [flag for flag in NEEDED_FLAGS if not flags.get(flag)]
        proxies.append(FrontProxy(node, missing, chain, authority, names_in_flag(flags.get(NAMES, ""))))
    return proxies


def published(cluster: Cluster) -> dict[str, str] | None:
    """The ConfigMap's data. None if it could not be read."""
    answer = queries.answer(cluster, queries.AUTHENTICATION)
    return (answer["object"] or {}).get("data") or {} if "object" in answer else None


def names_in_configmap(text: str) -> list[str] | None:
    """None unless it is a JSON list of strings, or empty."""
    try:
        names = (json.loads(text) if text else None) or []
    except (ValueError, RecursionError):
        return None
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else None


def proxy_names(cluster: Cluster) -> list[str]:
    return list(dict.fromkeys(proxy.chain[0].common_name for proxy in front_proxies(cluster) if proxy.chain))


def aggregated(cluster: Cluster) -> list[Caller]:
    return [caller for caller in callers(cluster) if caller.discovery]


@derived
def rejections(cluster: Cluster) -> dict[Caller, str]:
    """The APIServices whose servers turn the front proxy away, each with how that shows."""
    signs = {}
    for probes in backend_probes(cluster):
        if probes.target in mixes(cluster):
            continue  # It may be another workload's pod that refuses.
        alerts = [probe.alert for probe in probes.all if probe.alert and "pair" in probe.request.spec]
        for caller in probes.target.callers:
            if caller.discovery:
                call = queries.answer(cluster, queries.discovery(caller.discovery))
                said = f"{call.get('body', '')}\n{caller.unavailable or ''}" if "error" in call else ""
                if match := _ALERT.search(said):
                    signs[caller] = match[0].strip()
                elif alerts:
                    signs[caller] = "remote error: tls: " + alerts[0].partition("_ALERT_")[2].lower().replace("_", " ")
                elif call.get("status") == 401:
                    # The same credential has just read the APIService, so it is the backend that refuses.
                    signs[caller] = "HTTP 401"
                elif _AS_NOBODY.search(said):
                    signs[caller] = "it takes the caller for anonymous"
    return signs


def _for_flags(cluster: Cluster) -> list[str]:
    """Any other front proxy that some API server names stays allowed."""
    named = (name for proxy in front_proxies(cluster) for name in proxy.names or [])
    return list(dict.fromkeys(filter(None, [*named, *proxy_names(cluster)])))


def _behind(cluster: Cluster) -> list[FrontProxy]:
    needed = set(proxy_names(cluster))
    return [
        proxy for proxy in front_proxies(cluster) if not needed.issubset(proxy.names or []) or "" in (proxy.names or [])
    ]


def _restart(cluster: Cluster, node: Node, value: str | None, checks: list[Action]) -> Reload:
    # A leader exits when its own API server is away for long, and must be back before the next node's does.
    elected = [name for name in ("controller-manager", "scheduler") if node.process(name)]
    proofs: list[Action] = [{"op": "api_server_runs", "flag": NAMES, "value": value}]
    proofs += [{"op": "is_running", "process": name} for name in elected if name not in node.not_running]
    if "kubelet" in node.not_running:
        return Reload(checks, [{"op": "restart_static_pod", "process": "apiserver"}], proofs, "kube-apiserver")
    # The kubelet replaces the pod when its manifest changes.
    return Reload([{"op": "is_running", "process": "kubelet"}, *checks], [], proofs, "kube-apiserver")


def _others_are_ready(cluster: Cluster, node: Node) -> list[Action]:
    ready = {"op": "reaches", "path": "/readyz", "credential": node.survey["kubeconfigs"].get("kubelet")}
    others = (other.advertised for other in cluster.control_plane if other is not node)
    return [{**ready, "server": address.url} for address in others if address]


@dataclass(frozen=True)
class AllowNames(Remedy):
    def obstacle(self, cluster: Cluster) -> str | None:
        if absent := [node.name for node in absent_nodes(cluster) if node.control_plane and not node.accepted]:
            return f"the front proxy's name on {some(absent)} is not known, and a list without it would shut it out"
        for proxy in front_proxies(cluster):
            if not proxy.chain or proxy.names is None:
                return f"the front proxy's certificate or allowed names on {proxy.node.name} could not be read"
        if odd := [name for name in _for_flags(cluster) if set(name) & set(',"')]:
            return f"the name {odd[0]} needs quoting in a flag, so set it by hand"
        for proxy in _behind(cluster):
            node, path = proxy.node, proxy.node.api_server_manifest
            if not path:
                return f"the API server on {node.name} has no static pod manifest"
            if node.manifests[path].flags.get(NAMES, "") != node.api_server_flags.get(NAMES, ""):
                return f"the API server on {node.name} does not run with the flags in {path}"
        try:
            for step in self.steps(cluster):
                if step.edit_target and step.rewrite:
                    step.rewrite(step.edit_target.content)
        except InputError as error:
            return str(error)
        return None

    def steps(self, cluster: Cluster) -> list[Step]:
        flags = [self._in_manifest(cluster, proxy.node) for proxy in _behind(cluster)]
        return [*self._in_configmap(cluster), *flags, *self._in_kubeadm_config(cluster)]

    def _in_configmap(self, cluster: Cluster) -> Iterator[Step]:
        """API servers would add the names themselves, but never remove them, so a rollback could not."""
        configmap = queries.answer(cluster, queries.AUTHENTICATION).get("object") or {}
        old = configmap.get("data", {}).get(NAMES)
        names = names_in_configmap(old or "")
        allowed = list(dict.fromkeys(filter(None, [*(names or []), *_for_flags(cluster)])))
        if configmap and allowed != names:
            text = json.dumps(allowed, separators=(",", ":"))
            target = {"object": queries.AUTHENTICATION.spec["path"], "fields": [["data", NAMES]]}
            edited = EditTarget(API, SUBJECT, target, [old], [digest(old)])
            # A phase before the restarts: aggregated APIs need not wait for them, and a rollback comes here only
            # when no API server would add the names again.
            title, before = "Allow the front proxy by name", old and old[:200]
            paths = [queries.discovery(caller.discovery or "").spec["path"] for caller in rejections(cluster)]
            wait = Reload(actions=[{"op": "await_apis", "paths": paths}] if paths and not _behind(cluster) else [])
            yield Step(Phase.RECORD, API, title, SUBJECT, before, text, edited, lambda _: [{"value": text}], wait)

    def _in_manifest(self, cluster: Cluster, node: Node) -> Step:
        path, old = node.api_server_manifest or "", node.api_server_flags.get(NAMES)
        value = ",".join(_for_flags(cluster))
        checks = _others_are_ready(cluster, node)
        return Step(
            Phase.EXTENSIONS,
            node.name,
            f"Set --{NAMES}",
            path,
            before=old,
            after=value,
            edit_target=in_file(node, path),
            rewrite=editing(lambda text: set_flag(text, path, NAMES, value)),
            reload=_restart(cluster, node, value, checks),
            unload=_restart(cluster, node, old, checks),
        )

    def _in_kubeadm_config(self, cluster: Cluster) -> Iterator[Step]:
        """An upgrade or a join writes the flag from this."""
        config, value = cluster.configmap("kubeadm-config"), ",".join(_for_flags(cluster))
        old = cluster.kubeadm.api_server_args.get(NAMES) if cluster.kubeadm else None
        allowed = (_KUBEADM_DEFAULT if old is None else old).split(",")
        if config and cluster.kubeadm and not set(proxy_names(cluster)).issubset(allowed):
            rewrite = editing(lambda text: set_api_server_arg(text, config.subject, NAMES, value))
            yield Step(Phase.EXTENSIONS, API, f"Record --{NAMES}", config.subject, old, value, config, rewrite)


def _blocked(cluster: Cluster) -> str:
    return what_is_blocked(aggregated(cluster)) or "No aggregated API would work, though there is none yet."


def _whose_flags(cluster: Cluster) -> str:
    if is_managed(cluster):
        return " The API server's flags are your provider's setting, so only the provider can change them."
    if setting := cluster.installed_by.api_server_flags_setting:
        return f" {cluster.installer} writes the flags again, from {setting}."
    return "" if cluster.control_plane else " To have them checked, run with an inventory of the control-plane nodes."


def _as_kubeadm_sets(proxy: FrontProxy) -> dict[str, str]:
    directory = os.path.dirname(proxy.node.serving_path or "/etc/kubernetes/pki/")
    values = (
        f"{directory}/front-proxy-ca.crt",
        "X-Remote-User",
        *(f"{directory}/{_KUBEADM_DEFAULT}.{end}" for end in ("crt", "key")),
    )
    return {flag: value for flag, value in zip(NEEDED_FLAGS, values, strict=True) if flag in proxy.missing}


def _flags(cluster: Cluster) -> Iterator[Finding]:
    severity = ERROR if aggregated(cluster) else WARNING
    for proxy in front_proxies(cluster):
        if proxy.missing:
            cause = f"These API servers lack {', '.join('--' + flag for flag in proxy.missing)}. {_blocked(cluster)}"
            subject = proxy.node.api_server_manifest or "kube-apiserver"
            flags = _as_kubeadm_sets(proxy)
            fix = f"Add {' '.join(f'--{flag}={value}' for flag, value in flags.items())}.{_whose_flags(cluster)}"
            step = edit_manifest(proxy.node, f"{IN_TURN}, add them", setting_flags(flags))
            yield Finding("front-proxy-flags", severity, subject, cause, fix, [proxy.node.name], steps=[step])
    data = published(cluster)
    if data is not None and not data.get(CA) and not any(CA in proxy.missing for proxy in front_proxies(cluster)):
        cause = f"It has no {CA}, which the API servers publish from their flag. {_blocked(cluster)}"
        yield Finding("front-proxy-flags", severity, SUBJECT, cause, f"Set --{CA}.{_whose_flags(cluster)}")


def _renewal(proxy: FrontProxy, accepted: tuple[Certificate, ...]) -> list[FixStep]:
    """kubeadm signs with the CA that lies beside the certificate, so that must be the right one, with its key."""
    directory, name = os.path.split(proxy.path)
    authority = os.path.join(directory, "front-proxy-ca.crt")
    has_key = proxy.node.survey["certificates"].get(authority, {}).get("key") == "match"
    if (
        name != f"{_KUBEADM_DEFAULT}.crt"
        or not has_key
        or set(proxy.node.certificates.get(authority, ())).isdisjoint(accepted)
    ):
        return []
    # It copies the extended key usage, and refuses a certificate that has none.
    usages = (extension.value for extension in proxy.chain[0].parsed.extensions)
    if not any(isinstance(usage, ExtendedKeyUsage) and ExtendedKeyUsageOID.CLIENT_AUTH in usage for usage in usages):
        return []
    command = shlex.join(["kubeadm", "certs", "renew", _KUBEADM_DEFAULT, "--cert-dir", directory])
    return [FixStep("On each of these nodes, have its front-proxy CA sign it again.", command)]


def _certificates(cluster: Cluster) -> Iterator[Finding]:
    proxies = [proxy for proxy in front_proxies(cluster) if proxy.chain]
    accepted = certificates_in((published(cluster) or {}).get(CA, ""))
    usual = Counter(frozenset(proxy.authority) for proxy in proxies).most_common(1)
    for proxy in proxies:
        leaf, *above = proxy.chain
        severity, subject, steps = ERROR, proxy.path, []
        fix = "Give every control-plane node the same front-proxy CA, and have that issue their client certificates."
        if accepted and not trusted(leaf, accepted, above):
            cause = f"No CA in {SUBJECT} signed this certificate, so aggregated APIs reject it. {_blocked(cluster)}"
            if steps := _renewal(proxy, accepted):
                fix = "Renew it. The API server loads the new one by itself."
        elif not allows(leaf, ExtendedKeyUsageOID.CLIENT_AUTH):
            cause = f"This certificate is not for clients: its extended key usage lacks clientAuth. {_blocked(cluster)}"
            fix = "Have the front-proxy CA issue it again, with clientAuth."
        elif proxy.authority and not any(trusted(leaf, other.authority, above) for other in front_proxies(cluster)):
            # The ConfigMap is made from every API server's flags, so one that was not seen may make up for the others.
            severity = ERROR if sees_every_server(cluster) else WARNING
            cause = f"No API server's --{CA} signed this certificate. It is rejected once {SUBJECT} is rebuilt."
        elif proxy.authority and usual[0][0] and usual[0][0].isdisjoint(proxy.authority):
            severity, subject = WARNING, proxy.node.api_server_flags[CA]
            cause = f"These nodes have another front-proxy CA than the rest. That works while {SUBJECT} holds both."
        else:
            continue
        yield Finding("front-proxy-certificate", severity, subject, cause, fix, [proxy.node.name], steps=steps)


def _about_names(cluster: Cluster, severity: str, cause: str, fix: str, **more: Any) -> Finding:
    remedies = [AllowNames()] if proxy_names(cluster) else []
    fix += _whose_flags(cluster)
    return Finding("front-proxy-allowed-names", severity, SUBJECT, cause, fix, remedies=remedies, opt_in=True, **more)


def _set_flag(cluster: Cluster) -> str:
    names = ",".join(proxy_names(cluster))
    return f"--{NAMES}={names}" if names else f"--{NAMES} to the common name of --proxy-client-cert-file"


def _names(cluster: Cluster) -> Iterator[Finding]:
    data, proxies = published(cluster), front_proxies(cluster)
    if not data or not data.get(CA):
        return
    text, fix = data.get(NAMES, ""), f"Set {_set_flag(cluster)} on every API server"
    names, rebuild = names_in_configmap(text), f"{fix}, then delete this ConfigMap: they build it again at once."
    shown = {"found": text[:200], "expected": json.dumps(proxy_names(cluster)) if proxy_names(cluster) else None}
    if names is None:
        cause = f"Its {NAMES} is not a JSON list of strings. API servers cannot update it, and aggregated APIs"
        yield _about_names(cluster, ERROR, f"{cause} cannot read it. {_blocked(cluster)}", rebuild, **shown)
    elif names and not any(names):
        cause = f"Its {NAMES} holds only an empty string, which unlike an empty list allows nobody."
        yield _about_names(cluster, ERROR, f"{cause} {_blocked(cluster)}", rebuild, **shown)
    elif hosts := [
        proxy.node.name for proxy in proxies if names and proxy.chain and proxy.chain[0].common_name not in names
    ]:
        cause = f"Its {NAMES} lacks the name in these nodes' front-proxy client certificate. {_blocked(cluster)}"
        yield _about_names(cluster, ERROR, cause, f"{fix}.", hosts=hosts, **shown)
    elif "" in names:
        yield _about_names(
            cluster, WARNING, f"Its {NAMES} holds an empty string, which allows nobody.", rebuild, **shown
        )
    else:
        yield from _names_in_flags(cluster, f"{fix}.")


def _names_in_flags(cluster: Cluster, fix: str) -> Iterator[Finding]:
    """API servers add their names to the ConfigMap and never remove one, so it can hide a wrong flag for long."""
    flags = {proxy.node.name: proxy.names for proxy in front_proxies(cluster) if proxy.names is not None}
    union, needed = {name for names in flags.values() for name in names}, set(proxy_names(cluster))
    if union and (hosts := [host for host, names in flags.items() if not needed.issubset(names)]):
        omitted = listed(name for host in hosts for name in needed.difference(flags[host]))
        cause = f"On these nodes --{NAMES} omits {omitted}."
        if needed <= union or len(flags) < len(front_proxies(cluster)) or not sees_every_server(cluster):
            yield _about_names(
                cluster, WARNING, f"{cause} That works only while another API server names it.", fix, hosts=hosts
            )
        else:
            cause += " Aggregated APIs reject it once the ConfigMap is rebuilt from the flags."
            yield _about_names(cluster, ERROR, cause, fix, hosts=hosts)


def _rejected(cluster: Cluster) -> Iterator[Finding]:
    """Servers that turn the front proxy away although all else agrees."""
    refusing = rejections(cluster)
    names = names_in_configmap((published(cluster) or {}).get(NAMES, ""))
    if published(cluster) and names == []:
        cause = (
            f"Its {NAMES} is empty. That is valid and allows any name, but the server behind "
            f"{listed(caller.subject for caller in refusing)} rejects the front proxy's certificate "
            f"({listed(refusing.values())}), as one does that takes an empty list to allow nobody. "
            f"{what_is_blocked(list(refusing))}"
        )
        fix = (
            f"Upgrade that server (KubeVirt CDI: to 1.21.0 or later), or set {_set_flag(cluster)} on every API server."
        )
        expected = json.dumps(proxy_names(cluster)) if proxy_names(cluster) else None
        yield _about_names(cluster, ERROR, cause, fix, found="[]", expected=expected)
        return
    for caller, how in refusing.items():
        cause = f"Its server rejects the front proxy's certificate ({how})."
        fix = f"Restart that server, so that it reads {SUBJECT} again, and see its log."
        if not cluster.control_plane:
            fix += f" That must hold the CA and the name of the API server's client certificate.{_whose_flags(cluster)}"
        yield fault("apiservice-unavailable", caller.subject, [caller], cause, fix)


def _has_lapsed(cluster: Cluster) -> bool:
    """The rules for certificates report that, and it is cause enough for a rejection."""
    return any(is_out_of_date(cluster, proxy.chain[0]) for proxy in front_proxies(cluster) if proxy.chain)


@rule("front-proxy-flags", "front-proxy-certificate", "front-proxy-allowed-names")
def front_proxy_is_accepted(cluster: Cluster) -> Iterator[Finding]:
    findings = [*_flags(cluster), *_certificates(cluster), *_names(cluster)]
    yield from findings
    explained = any(finding.severity == ERROR for finding in findings)
    if rejections(cluster) and not explained and not _has_lapsed(cluster):
        yield from _rejected(cluster)
