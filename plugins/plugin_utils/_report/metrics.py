"""A run in figures: Prometheus' text format, and the summary that `set_stats` publishes."""

from __future__ import annotations

import calendar
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypedDict

from .._base.text import printable
from .._base.x509 import Certificate, issued_by
from .._checks.certificates import pki
from .._checks.etcd.certificates import leaf_of
from .._checks.etcd.members import instances
from .._checks.finding import ERROR, UNKNOWN, WARNING
from .._checks.webhooks.backends import backend_probes
from .._cluster.cluster import Cluster
from .outcome import Report

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
# By the values of its labels, each sample of a metric.
Samples = Mapping[tuple[str, ...], float]


class Summary(TypedDict):
    """AWX hands this to the next job as extra variables, so it has no text from the cluster."""

    job: str
    time: str
    check_mode: bool
    passed: bool
    errors: int
    warnings: int
    unknown: int
    repairable: int
    rules: list[str]
    run_id: str | None


def as_summary(report: Report) -> Summary:
    findings = [finding for finding in report["findings"] if not finding["accepted"]]
    counts = Counter(finding["severity"] for finding in findings)
    return {
        "job": report["job"],
        "time": report["time"],
        "check_mode": report["check_mode"],
        "passed": report["passed"],
        "errors": counts[ERROR],
        "warnings": counts[WARNING],
        "unknown": counts[UNKNOWN],
        "repairable": sum(finding["repairable"] and not finding["opt_in"] for finding in findings),
        "rules": sorted({finding["rule"] for finding in findings}),
        "run_id": report["run_id"],
    }


def _authorities(cluster: Cluster) -> Iterator[Certificate]:
    """Those that signed something. A bundle may keep an old CA, or an old copy of the present one."""
    chains = (chain for node in cluster.control_plane for chain in node.certificates.values())
    known = {certificate for chain in (cluster.authority, *chains) for certificate in chain if certificate.is_authority}
    pending = [leaf.certificate for leaf in pki.control_plane_leaves(cluster)] or list(cluster.authority[-1:])
    seen: set[Certificate] = set()
    while pending:
        signed = pending.pop()
        issuer = max((ca for ca in known if issued_by(signed, ca)), key=lambda ca: ca.not_after, default=None)
        if issuer and issuer not in seen:
            seen.add(issuer)
            pending.append(issuer)
            yield issuer


def _certificates(cluster: Cluster) -> Iterator[tuple[str, str, str, Certificate]]:
    """Each with its kind, its host and where it is."""
    yield from (("ca", "", "", authority) for authority in _authorities(cluster))
    for host, leaves in pki.leaves(cluster).items():
        for leaf in leaves:
            rotates = leaf.client_name == "kubelet" and not leaf.embedded
            kind = "rotating" if rotates else "node" if leaf.is_needed else "user"
            yield kind, host, leaf.path, leaf.certificate
    for instance in instances(cluster):
        # It may run on a host that is no node.
        for leaf in filter(None, (leaf_of(instance, flag) for flag in ("cert-file", "peer-cert-file"))):
            yield "node", leaf.host, leaf.path, leaf.certificate
    for probes in backend_probes(cluster):
        yield from (("extension", "", probes.target.subject, served) for _, served in probes.served)


def _ends(cluster: Cluster) -> Samples:
    # node_exporter refuses a series that is given twice, as two pods of a Service would. The first to end counts.
    ends: dict[tuple[str, ...], float] = {}
    for kind, host, subject, certificate in _certificates(cluster):
        key = kind, host, subject, certificate.common_name
        ends[key] = min(certificate.not_after, ends.get(key, certificate.not_after))
    return ends


def as_metrics(report: Report, cluster: Cluster | None, directory: str) -> str:
    """`directory` labels every series, since it alone tells clusters apart even when a run could read nothing."""

    def gauge(name: str, meaning: str, labels: tuple[str, ...], samples: Samples) -> Iterator[str]:
        yield f"# HELP apiwire_{name} {meaning}\n# TYPE apiwire_{name} gauge\n"
        for values, value in sorted(samples.items()):
            pairs = zip(("report_dir", *labels), (directory, *values), strict=True)
            spelled = ",".join(f'{label}="{printable(text).translate(_ESCAPES)}"' for label, text in pairs)
            yield f"apiwire_{name}{{{spelled}}} {int(value)}\n"

    when = calendar.timegm(time.strptime(report["time"], "%Y-%m-%dT%H:%M:%SZ"))
    about = report["job"], str(report["check_mode"]).lower(), (report["endpoint"] or {}).get("address", "")
    findings: Samples = Counter(
        (finding["rule"], finding["severity"], str(finding["accepted"]).lower()) for finding in report["findings"]
    )
    paths: Samples = Counter((path["kind"], path["status"]) for path in report["paths"])
    return "".join(
        [
            *gauge("run_info", "What the last run was.", ("role", "check_mode", "endpoint"), {about: 1}),
            *gauge("run_passed", "Whether the last run passed.", (), {(): report["passed"]}),
            *gauge("run_timestamp_seconds", "When the last run looked at the cluster.", (), {(): when}),
            *gauge("findings", "The last run's findings.", ("rule", "severity", "accepted"), findings),
            *gauge("paths", "The paths that the last run listed.", ("kind", "status"), paths),
            *gauge(
                "certificate_expiration_timestamp_seconds",
                "When a certificate ends.",
                ("kind", "host", "subject", "common_name"),
                _ends(cluster) if cluster else {},
            ),
        ]
    )
