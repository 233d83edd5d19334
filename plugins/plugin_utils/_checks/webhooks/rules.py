"""The API server's paths to webhooks and aggregated APIs, and each backend's certificate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..._base.tbs_certificate import DAY
from ..._base.x509 import Certificate, issued_by, show_time, trusted
from ..._cluster.cluster import Cluster
from ..._cluster.owners import Owner, owner_of
from ..._cluster.path import PathKind
from ..finding import ERROR, UNKNOWN, WARNING, Finding, FixStep, OutOfScope, PathStatus, rule
from ..kubectl import kubectl, patch
from . import queries
from .backends import (
    BackendProbe,
    BackendProbes,
    Bundle,
    Secret,
    backend_probes,
    bundles,
    current,
    is_trusted,
    may_sign,
    own_fault,
    secret_lookups,
    source,
)
from .collect import mixes
from .front_proxy import rejections
from .queries import api_server_nodes, calling_nodes
from .repair import RefreshBundle, RestartWorkload
from .service_rules import (
    connection_faults,
    external_name_faults,
    fault,
    lasting,
    listed,
    missing_service,
    mixed_pods,
    proxy_faults,
    service_faults,
    several_applications,
    unchecked,
    unread,
)
from .targets import LISTINGS, Backend, Caller, Target, Workload

_ALL = "webhooks and aggregated APIs"
_ROUTE = f"the API server's route to {_ALL}"
_IDS = (
    "extension-service",
    "extension-selector",
    "extension-port",
    "extension-route",
    "extension-no-proxy",
    "extension-certificate",
    "extension-stale-certificate",
    "extension-ca-bundle",
    "extension-unchecked",
    "apiservice-orphaned",
    "apiservice-unavailable",
)


@dataclass(frozen=True, eq=False)
class _Served:
    """A certificate that a backend serves."""

    backend: Backend
    certificate: Certificate
    fault: str | None
    secret: Secret | None
    # Whether each bundle vouches for it. Left out for a certificate of another name.
    trusted: dict[Bundle, bool | None]

    @property
    def successor(self) -> Secret | None:
        return self.secret if self.secret and self.secret.leaf != self.certificate else None

    def lasts_under(self, bundle: Bundle, now: float) -> bool | None:
        """Whether the bundle vouches for what the pod will serve once it has restarted."""
        if not self.successor:
            return self.trusted.get(bundle, True)
        if bundle is None:
            return self.trusted.get(bundle) if self.successor.leaf.issuer == self.certificate.issuer else None
        return self.successor.is_trusted_by(bundle, now)


def _judge(cluster: Cluster, target: Target, probe: BackendProbe, served: Certificate) -> _Served:
    verdicts = {
        bundle: is_trusted(cluster, probe, served, bundle) for bundle in bundles(target) if served.covers(target.name)
    }
    secret = source(cluster, target, probe.backend, served)
    return _Served(probe.backend, served, own_fault(served, target.name, cluster.now), secret, verdicts)


def certificate_faults(cluster: Cluster, probes: BackendProbes, own: list[BackendProbe]) -> Iterator[Finding]:
    target = probes.target
    if not bundles(target):
        return
    backends = {probe.backend for probe in own}
    served = [_judge(cluster, target, probe, shown) for probe, shown in probes.served if probe.backend in backends]
    # Once the Secret that holds a pod's certificate is found, its others do not matter.
    sourceless = (entry.backend for entry in served if not entry.secret)
    lookups = {request.name: request for backend in sourceless for request in secret_lookups(target, backend)}
    for request in lookups.values():
        yield from unread(cluster, request)
    yield from _unfit(cluster, probes, [entry for entry in served if not entry.successor])
    yield from _stale(cluster, probes, [entry for entry in served if entry.successor])
    alike: dict[tuple[Bundle, Owner | None], list[Caller]] = {}
    for caller in target.callers:
        if caller.verifies:
            alike.setdefault((caller.bundle, owner_of(caller.metadata, ca=True)), []).append(caller)
    for (bundle, owner), calling in alike.items():
        yield from _untrusted(cluster, probes, served, bundle, owner, calling)


def _renewal(secret: Secret | None) -> str:
    if not secret:
        return ""
    owner = owner_of(secret.metadata, ca=True)
    return f" It comes from {secret.subject}" + (f", which is written from {owner.source}." if owner else ".")


def _ends_soon(cluster: Cluster, certificate: Certificate) -> bool:
    """Some are issued for a day and renewed by the hour, so the share of the life that is left counts too."""
    days = cluster.settings.expiry_warning_days
    notice = min((30 if days is None else days) * DAY, (certificate.not_after - certificate.not_before) / 10)
    return certificate.not_after - cluster.now < notice


def _unfit(cluster: Cluster, probes: BackendProbes, served: list[_Served]) -> Iterator[Finding]:
    target = probes.target
    by_certificate: dict[Certificate, list[_Served]] = {}
    for entry in served:
        by_certificate.setdefault(entry.certificate, []).append(entry)
    for certificate, same in by_certificate.items():
        backends = [entry.backend for entry in same]
        about, hosts = f"The certificate of {listed(backends)}", probes.hosts_meeting(backends)
        fix = f"Issue a new server certificate for {target.name}.{_renewal(same[0].secret)}"
        if why := same[0].fault:
            if certificate.names and not certificate.covers(target.name) and target.selector:
                fix += f" If these are not its pods, correct the selector {queries.show_labels(target.selector)}."
            affected = [caller for caller in target.callers if caller.verifies]
            yield fault("extension-certificate", target.subject, affected, f"{about} {why}.", fix, hosts=hosts)
        elif _ends_soon(cluster, certificate):
            cause = f"{about} expires on {show_time(certificate.not_after)}."
            yield Finding("extension-certificate", WARNING, target.subject, cause, fix, hosts)


def _stale(cluster: Cluster, probes: BackendProbes, served: list[_Served]) -> Iterator[Finding]:
    target = probes.target
    by_workload: dict[Workload, list[_Served]] = {}
    for entry in served:
        if pod := target.pod(entry.backend):
            by_workload.setdefault(pod.workload, []).append(entry)
    for workload, stale in by_workload.items():
        backends, secret = [entry.backend for entry in stale], stale[0].successor
        if not secret:
            raise AssertionError("only a certificate that has a successor is stale")
        subject = f"{workload.kind}/{target.namespace}/{workload.name}"
        cause = f"{secret.subject} was renewed, but the old certificate is still served by {listed(backends)}."
        fix = "Delete these pods one at a time, so that they start again with the new certificate."
        if workload.has_template:
            fix = f"Restart it: `{kubectl(subject, 'rollout restart')}`."
        accepted = all(entry.lasts_under(bundle, cluster.now) for entry in stale for bundle in bundles(target))
        remedies, hosts = [RestartWorkload(target, workload, accepted)], probes.hosts_meeting(backends)
        why = next((entry.fault for entry in stale if entry.fault), None)
        affected = [
            caller
            for caller in target.callers
            if caller.verifies and (why or any(entry.trusted.get(caller.bundle) is False for entry in stale))
        ]
        if affected:
            cause += f" It {why or 'is from a CA that the caBundle does not hold'}."
            yield fault("extension-stale-certificate", subject, affected, cause, fix, hosts=hosts, remedies=remedies)
        else:
            cause += f" It works until {show_time(min(entry.certificate.not_after for entry in stale))}."
            yield Finding("extension-stale-certificate", WARNING, subject, cause, fix, hosts, remedies=remedies)


def _unmarked_issuer(bundle: Bundle, failing: list[_Served]) -> Certificate | None:
    """The certificate in the bundle that did sign, and is not allowed to."""
    leaves = [entry.successor.leaf if entry.successor else entry.certificate for entry in failing[:1]]
    return next((ca for ca in bundle or () if not may_sign(ca) and any(issued_by(leaf, ca) for leaf in leaves)), None)


def _why_untrusted(bundle: Bundle, failing: list[_Served], now: float) -> str:
    if bundle == ():
        return "The caBundle holds no certificate."
    successor = failing[0].successor
    certificate = successor.leaf if successor else failing[0].certificate
    what = f"the certificate of {listed(entry.backend for entry in failing)}"
    if successor:
        what = f"the certificate in {successor.subject}, which the pods serve from their next restart"
    if bundle is None:
        return f"There is no caBundle, and no CA of the API server's system signed {what}."
    if lapsed := [ca for ca in bundle if not ca.valid_at(now) and trusted(certificate, [ca])]:
        dates = f"{show_time(lapsed[0].not_before)} to {show_time(lapsed[0].not_after)}"
        return f"The caBundle's CA {lapsed[0].common_name} has expired or is not yet valid: its dates are {dates}."
    if issuer := _unmarked_issuer(bundle, failing):
        lack = "its key usage lacks keyCertSign" if issuer.is_authority else "its basic constraints lack CA:TRUE"
        return f"The caBundle's {issuer.common_name} signed {what}, but is not marked as a CA: {lack}."
    holds = listed(ca.common_name for ca in bundle)
    return f"No CA in the caBundle ({holds}) signed {what}. That was issued by {certificate.issuer}."


def _fresh_bundle(
    now: float, target: Target, served: list[_Served], failing: list[_Served], bundle: Bundle
) -> tuple[Certificate, ...]:
    """The CAs in the failing pods' own Secrets. The old ones stay only while some backend may still need them."""
    authorities = [entry.secret.authority(now) if entry.secret else () for entry in failing]
    if not authorities or not all(authorities):
        return ()
    fresh = [ca for authority in authorities for ca in authority]
    seen_all = {entry.backend for entry in served}.issuperset(target.backends)
    needed = any(
        (entry.trusted.get(bundle) is not False and not trusted(entry.certificate, fresh))
        or (entry.successor and entry not in failing)
        for entry in served
    )
    return tuple(dict.fromkeys([*fresh, *(current(bundle or (), now) if needed or not seen_all else [])]))


def _pin(served: list[_Served], calling: list[Caller]) -> list[FixStep]:
    """Go asks nothing of the issuer of a certificate that the caBundle itself holds."""
    secrets = {entry.secret.subject if entry.secret and not entry.successor else "" for entry in served}
    if len(secrets) != 1 or not (secret := secrets.pop()):
        return []
    read = kubectl(secret, "get", "-o", r"jsonpath={.data.tls\.crt}")
    steps = []
    for caller in calling:
        change = patch(caller.subject, [{"op": "add", "path": caller.pointer("caBundle"), "value": "@"}], "json")
        text = f"For now, have {caller.hook or caller.subject} trust the certificate in {secret} itself."
        steps.append(FixStep(text, f"crt=$({read}) && " + change.replace('"@"', "\"'$crt'\"")))
    return steps


def _untrusted(
    cluster: Cluster,
    probes: BackendProbes,
    served: list[_Served],
    bundle: Bundle,
    owner: Owner | None,
    calling: list[Caller],
) -> Iterator[Finding]:
    target, now = probes.target, cluster.now
    verdicts = {entry: entry.lasts_under(bundle, now) for entry in served}
    failing = [entry for entry, verdict in verdicts.items() if verdict is False]
    if not failing and bundle != ():
        if unsure := [entry.backend for entry, verdict in verdicts.items() if verdict is None]:
            against = "the caBundle" if bundle else "the API server's system CAs, which apply as there is no caBundle"
            yield unchecked(target, f"The certificate of {listed(unsure)} could not be checked against {against}.")
        return
    fresh = _fresh_bundle(now, target, served, failing, bundle)
    fix, steps = "Set the caBundle to the CA that the server is configured with.", []
    if fresh:
        fix = f"Set the caBundle to the CA in {listed(entry.secret.subject for entry in failing if entry.secret)}."
    elif issuer := _unmarked_issuer(bundle, failing):
        fix = (
            f"Issue {issuer.common_name} again with its key and subject, and with CA:TRUE and keyCertSign. "
            "Set the caBundle to that."
        )
        steps = [*pinning, FixStep(fix)] if (pinning := _pin(served, calling)) else []
    subjects = {caller.subject for caller in calling}
    yield fault(
        "extension-ca-bundle",
        subjects.pop() if len(subjects) == 1 else target.subject,
        calling,
        _why_untrusted(bundle, failing, now),
        fix + lasting(owner),
        hosts=probes.hosts_meeting([entry.backend for entry in failing]),
        remedies=[RefreshBundle(caller, fresh) for caller in calling],
        steps=steps,
        same_cause=("caBundle", target.subject, bundle),
    )


def _diagnose(cluster: Cluster, probes: BackendProbes) -> Iterator[Finding]:
    target = probes.target
    for request in (*target.lookups, *target.pod_lookups):
        yield from unread(cluster, request)
    if not target.was_read:
        return
    if not target.address:
        yield unchecked(target, "Its host is neither a DNS name nor an IP address.")
        return
    if target.reference and not target.service:
        yield from missing_service(target)
        return
    if not target.is_external:
        yield from service_faults(cluster, target)
    elif target.reference:
        yield from external_name_faults(cluster, probes)
    if target.reference:
        yield from proxy_faults(cluster, target)
    if mix := mixes(cluster).get(target):
        yield mixed_pods(cluster, mix)
    else:
        yield from several_applications(target)
    if probes.paths and not probes.all:
        yield unchecked(target, "Its pods were all replaced while they were being checked.")
    own = [probe for probe in probes.all if not (mix and probe.backend in mix.foreign)]
    yield from connection_faults(cluster, probes, own)
    yield from certificate_faults(cluster, probes, own)


def _failed_calls(cluster: Cluster, target: Target) -> Iterator[Finding]:
    """A real call that fails for none of the causes that were found. Available=True proves nothing."""
    for caller in target.callers:
        request = queries.discovery(caller.discovery) if caller.discovery else None
        call = queries.answer(cluster, request) if request else {}
        if not request or "error" not in call or caller in rejections(cluster):
            continue
        if call["status"] in (0, 403, 429) and not caller.unavailable:
            yield from unread(cluster, request)
            continue
        said = caller.unavailable or " ".join(call.get("body", "").split())[:400]
        if call.get("body", "").startswith("{") and not caller.unavailable:
            said = call["error"].partition(": ")[2]
        cause = f"GET {caller.discovery} fails" + (f" with HTTP {call['status']}" if call["status"] else "")
        fix = f"See the log of the server behind {target.subject}, and the way to it from the API server."
        cause += f": {said.rstrip('.')}."
        yield fault("apiservice-unavailable", caller.subject, [caller], cause, fix, caused_by=["front-proxy-flags"])


def _not_examined(subject: str, reason: str, hosts: Sequence[str] = ()) -> OutOfScope:
    return OutOfScope(subject, reason, hosts, PathKind.EXTENSIONS)


def _left_out(cluster: Cluster, probes: BackendProbes) -> Iterator[OutOfScope]:
    target = probes.target
    if target.is_external:
        if proxied := [node.name for node in calling_nodes(cluster) if node not in probes.nodes]:
            yield _not_examined(target.subject, "These API servers call it through their HTTPS_PROXY.", proxied)
        elif not probes.nodes:
            yield _not_examined(
                target.subject, "It is outside the cluster, and only the API server's host can show it."
            )
    elif not probes.nodes:
        if probes.paths:
            reason = "A port-forward shows each pod's certificate, but not the API server's own route to the pod."
            yield _not_examined(_ROUTE, reason)
        if others := [backend for backend in target.backends if not backend.pod]:
            yield _not_examined(
                target.subject, f"No port-forward reaches an endpoint that is no pod: {listed(others)}."
            )
    tunnelled = [node.name for node in api_server_nodes(cluster) if node not in calling_nodes(cluster)]
    if tunnelled and probes.nodes:
        yield _not_examined(_ROUTE, "These API servers call through their egress selector.", tunnelled)


def _paths(cluster: Cluster, probes: BackendProbes, findings: list[Finding]) -> Iterator[PathStatus]:
    target = probes.target
    refused = any(caller in rejections(cluster) for caller in target.callers)
    hosts: list[str | None] = [node.name for node in probes.nodes]
    if probes.paths and not hosts:
        hosts = [None]  # By port-forward.
    for host in hosts:
        here = [finding for finding in findings if not finding.hosts or host in finding.hosts]
        errors = [finding.rule for finding in here if finding.severity == ERROR]
        met = [str(probe.backend) for probe in probes.all if probe.host == host and probe.certificate]
        if errors:
            status = errors[0].removeprefix("extension-")
        elif refused:
            status = "front-proxy"
        elif host and met and not any(finding.severity == UNKNOWN for finding in here):
            status = "ok"
        else:
            # A port-forward can show a fault, but it is not the API server's path.
            status = "unchecked"
        server = target.address.url if target.address else target.subject
        client = "apiserver" if host else "port-forward"
        yield PathStatus(client, host, server, status, list(dict.fromkeys(met)), PathKind.EXTENSIONS)


@rule(*_IDS)
def extensions_can_be_called(cluster: Cluster) -> Iterator[Finding | PathStatus | OutOfScope]:
    if any(cluster.items(listing.name) is None for listing in LISTINGS):
        yield _not_examined(_ALL, "They could not all be listed.")
    elif all(probes.target.is_api_server for probes in backend_probes(cluster)):
        yield _not_examined(_ALL, "The cluster has none.")
    for probes in backend_probes(cluster):
        if probes.target.is_api_server:
            continue  # The APIService that such a call ends at is checked as itself.
        findings = list(_diagnose(cluster, probes))
        if all(finding.severity in (WARNING, UNKNOWN) for finding in findings):
            findings += _failed_calls(cluster, probes.target)
        yield from findings
        yield from _paths(cluster, probes, findings)
        yield from _left_out(cluster, probes)
