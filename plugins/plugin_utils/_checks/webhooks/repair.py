"""Repair the path to a webhook or an aggregated API: its Service's selector, its caBundle, or its pods."""

from __future__ import annotations

import base64
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....module_utils._files import digest
from ..._base.rounds import API
from ..._base.x509 import Certificate
from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import EditTarget
from ..._cluster.owners import HELM, OLM, OPERATOR, Owner, owner_of
from ..._repair.model import Phase, Reload, Remedy, Step, Touches
from . import queries
from .collect import Mix, narrowed, unclear
from .targets import Caller, Target, Workload


def _undone_by(cluster: Cluster, owner: Owner | None) -> str | None:
    """Helm leaves a patch alone until its next upgrade. The others undo it at once."""
    if owner and owner.tool != HELM and not cluster.settings.force:
        return f"the change lasts only in {owner.source}. To patch it all the same: -e apiwire_force=true"
    return None


def _in_object(subject: str, path: str, fields: dict[tuple[str | int, ...], str]) -> EditTarget:
    """From each field's keys, and the digest of what it was seen to hold."""
    target = {"object": path, "fields": [list(keys) for keys in fields]}
    return EditTarget(API, subject, target, [None] * len(fields), list(fields.values()))


@dataclass(frozen=True)
class NarrowSelector(Remedy):
    mix: Mix
    touches = Touches.OBJECT

    def obstacle(self, cluster: Cluster) -> str | None:
        if why := unclear(cluster, self.mix):
            return why
        if not narrowed(cluster, self.mix):
            return "no lasting label tells its own pods from the others"
        return _undone_by(cluster, owner_of((self.mix.target.service or {}).get("metadata", {})))

    def steps(self, cluster: Cluster) -> list[Step]:
        target, selector = self.mix.target, narrowed(cluster, self.mix) or {}
        service, slices = (request.spec["path"] for request in target.lookups)
        proof = {"op": "endpoints_exclude", "path": slices, "pods": sorted(map(str, self.mix.foreign))}
        step = Step(
            Phase.EXTENSIONS,
            API,
            "Narrow the selector",
            target.subject,
            before=queries.show_labels(target.selector),
            after=queries.show_labels(selector),
            edit_target=_in_object(target.subject, service, {("spec", "selector"): digest(target.selector)}),
            rewrite=lambda _: [{"value": selector}],
            reload=Reload(proofs=[proof]),
        )
        return [step]


def _show(bundle: Sequence[Certificate] | None) -> str:
    return ", ".join(f"{ca.common_name} (sha256 {ca.fingerprint[:12]})" for ca in bundle or ()) or "no CA"


@dataclass(frozen=True)
class RefreshBundle(Remedy):
    caller: Caller
    # From the Secrets that the pods mount. What a server offers on the wire is never a reason to trust it.
    authority: tuple[Certificate, ...]
    touches = Touches.OBJECT

    def obstacle(self, cluster: Cluster) -> str | None:
        if not self.authority:
            return "no Secret that the pods mount holds their certificate in tls.crt and its CA in ca.crt"
        return _undone_by(cluster, owner_of(self.caller.metadata, ca=True))

    def steps(self, cluster: Cluster) -> list[Step]:
        caller = self.caller
        fields = {(*caller.place, "caBundle"): caller.config.get("caBundle", {}).get("digest", digest(None))}
        values = [base64.b64encode("".join(ca.pem for ca in self.authority).encode()).decode()]
        if caller.hook:
            # A webhook is found by its position, so the name there must still be the same.
            fields[(*caller.place[:2], "name")] = digest(caller.hook)
            values.append(caller.hook)
        step = Step(
            Phase.EXTENSIONS,
            API,
            "Refresh the caBundle" + (f" of {caller.hook}" if caller.hook else ""),
            caller.subject,
            before=_show(caller.bundle),
            after=_show(self.authority),
            edit_target=_in_object(caller.subject, caller.path, fields),
            rewrite=lambda _: [{"value": value} for value in values],
        )
        return [step]


def _keeps_a_pod(spec: queries.ApiObject) -> bool:
    """Whether a Deployment's rollout has a pod available at every moment."""
    strategy, replicas = spec.get("strategy", {}), spec.get("replicas", 1)
    if strategy.get("type") != "RollingUpdate":
        return False
    allowed = strategy["rollingUpdate"]["maxUnavailable"]
    count = replicas * int(allowed[:-1]) // 100 if isinstance(allowed, str) else allowed
    # With no surge either, Kubernetes takes one pod down first.
    return bool(max(count, strategy["rollingUpdate"]["maxSurge"] in (0, "0%")) < replicas)


@dataclass(frozen=True)
class RestartWorkload(Remedy):
    """As `kubectl rollout restart` does, so that the workload's own strategy and readiness probes apply."""

    target: Target
    workload: Workload
    # Whether every caller will accept the certificate that the new pods load.
    accepted: bool
    touches = Touches.OBJECT

    def _lookup(self, cluster: Cluster) -> tuple[str, dict[str, Any]]:
        request = queries.workload(self.target.namespace, self.workload.kind, self.workload.name)
        return request.spec["path"], queries.answer(cluster, request)

    def obstacle(self, cluster: Cluster) -> str | None:
        if not self.workload.has_template:
            return f"{self.workload} cannot be rolled out again"
        answer = self._lookup(cluster)[1]
        if not (item := answer.get("object")):
            return f"{self.workload} could not be read: {answer.get('error', 'it is gone')}"
        if not self.accepted:
            return "not every caBundle vouches for the new certificate yet"
        spec = item["spec"]
        if spec.get("paused") or spec.get("updateStrategy", {}).get("type") == "OnDelete":
            return f"{self.workload} is paused or is updated on delete, so it would replace no pod"
        if any(caller.guards_pods for caller in self.target.callers) and not _keeps_a_pod(spec):
            return "its own webhook must admit new pods, and its strategy could stop the last one first"
        owner = owner_of(item.get("metadata", {}))
        if owner and owner.tool in (OLM, OPERATOR) and not cluster.settings.force:
            return f"{owner.source} may revert a rollout, so delete its pods instead, one at a time"
        return None

    def steps(self, cluster: Cluster) -> list[Step]:
        path, answer = self._lookup(cluster)
        subject = f"{self.workload.kind}/{self.target.namespace}/{self.workload.name}"
        annotations = answer["object"]["spec"]["template"]["metadata"].get("annotations")
        keys, now = ("spec", "template", "metadata", "annotations"), time.strftime("%FT%TZ", time.gmtime(cluster.now))
        old = (annotations or {}).get(queries.RESTARTED)
        field, value = (keys, {queries.RESTARTED: now}) if annotations is None else ((*keys, queries.RESTARTED), now)
        proof = {
            "op": "rolled_out",
            "path": path,
            "subject": subject,
            "spare": 0,
            "seconds": cluster.settings.step_timeout,
        }
        reload = Reload([{"op": "pod_is_admitted", "path": path}], proofs=[proof], restarts=str(self.workload))
        step = Step(
            Phase.EXTENSIONS,
            API,
            "Restart it, to load its new certificate",
            subject,
            before=old and f"restartedAt {old}",
            after=f"restartedAt {now}",
            edit_target=_in_object(subject, path, {field: digest(old)}),
            rewrite=lambda _: [{"value": value}],
            reload=reload,
            unload=reload,
        )
        return [step]
