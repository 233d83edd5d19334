"""Who would undo a patch to an object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._installers.registry import OBJECT_LABELS

HELM, OLM, ARGO_CD, FLUX = "Helm", "OLM", "Argo CD", "Flux"
CERT_MANAGER, ADDON_MANAGER, OPERATOR = "cert-manager", "addon-manager", "operator"

_MANAGED_BY = "app.kubernetes.io/managed-by"
_ADDON_MODE = "addonmanager.kubernetes.io/mode"
_ARGO_INSTANCE, _ARGO_ID = "argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id"
_FLUX = {"helm.toolkit.fluxcd.io": "HelmRelease", "kustomize.toolkit.fluxcd.io": "Kustomization"}
_FLUX_RECONCILE = "kustomize.toolkit.fluxcd.io/reconcile"
_RELEASE, _RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_INJECTED = {
    "cert-manager.io/inject-ca-from": "Certificate",
    "cert-manager.io/inject-ca-from-secret": "Secret",
    "cert-manager.io/certificate-name": "Certificate",
}
_INJECT_OWN_CA = "cert-manager.io/inject-apiserver-ca"
_LABELS = (
    _MANAGED_BY,
    _ADDON_MODE,
    *(label.key for label in OBJECT_LABELS if label.key != _MANAGED_BY),
    _ARGO_INSTANCE,
    "olm.owner",
    "olm.owner.namespace",
    "olm.owner.kind",
    *(f"{group}/{part}" for group in _FLUX for part in ("name", "namespace")),
)
_ANNOTATIONS = (_ARGO_ID, _FLUX_RECONCILE, _RELEASE, _RELEASE_NAMESPACE, _INJECT_OWN_CA, *_INJECTED)

# What a query must keep for `owner_of`. Key by key, since other annotations can hold a whole manifest with its secrets.
OWNER_FIELDS: list[list[str]] = [
    *(["metadata", "labels", name] for name in _LABELS),
    *(["metadata", "annotations", name] for name in _ANNOTATIONS),
    *(["metadata", "ownerReferences", name] for name in ("apiVersion", "kind", "name", "controller")),
]


@dataclass(frozen=True)
class Owner:
    tool: str
    # Where a change lasts, as a noun phrase: "the values of Helm release kube-system/cilium".
    source: str
    # Whether the object comes from a chart, whoever installs it, so that the chart's values apply.
    chart: bool = False

    def __str__(self) -> str:
        return "An operator" if self.tool == OPERATOR else self.tool


def _named(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def injector_of(metadata: Mapping[str, Any]) -> Owner | None:
    """cert-manager, if it writes this object's caBundle or certificate. It owns no other field."""
    annotations = metadata.get("annotations") or {}
    for key, kind in _INJECTED.items():
        if annotations.get(key):
            return Owner(CERT_MANAGER, f"cert-manager's {kind} {annotations[key]}")
    if annotations.get(_INJECT_OWN_CA) == "true":
        return Owner(CERT_MANAGER, f"the annotation {_INJECT_OWN_CA}")
    return None


def _controller(metadata: Mapping[str, Any]) -> Owner | None:
    references = sorted(metadata.get("ownerReferences") or [], key=lambda reference: not reference.get("controller"))
    for reference in references:
        if reference.get("kind") == "ClusterServiceVersion":
            return Owner(OLM, f"the Subscription of ClusterServiceVersion {reference.get('name')}")
        # A reference to a Namespace or the like only has the object collected with it.
        group = str(reference.get("apiVersion", "")).rpartition("/")[0]
        if reference.get("controller") or ("." in group and not group.endswith(".k8s.io")):
            return Owner(OPERATOR, f"{reference.get('kind')} {reference.get('name')}")
    return None


def owner_of(metadata: Mapping[str, Any], ca: bool = False) -> Owner | None:
    """The owner whose setting lasts. `ca` asks about a caBundle or a certificate, which cert-manager may own.

    Whoever reconciles the object comes before Helm, whose labels a chart carries however it is installed.
    """
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    if owner := (injector_of(metadata) if ca else None) or _controller(metadata):
        return owner
    if labels.get("olm.owner"):
        name = _named(labels.get("olm.owner.namespace"), labels["olm.owner"])
        return Owner(OLM, f"the Subscription of {labels.get('olm.owner.kind', 'ClusterServiceVersion')} {name}")
    for label in OBJECT_LABELS:
        if label.is_in(labels):
            return Owner(label.tool, label.source)
    chart = labels.get(_MANAGED_BY) == HELM or _RELEASE in annotations
    for group, kind in _FLUX.items():
        if labels.get(f"{group}/name") and "disabled" not in str(annotations.get(_FLUX_RECONCILE)).lower():
            name = _named(labels.get(f"{group}/namespace"), labels[f"{group}/name"])
            return Owner(FLUX, f"the source of Flux {kind} {name}", chart)
    if application := str(annotations.get(_ARGO_ID) or "").partition(":")[0] or labels.get(_ARGO_INSTANCE):
        return Owner(ARGO_CD, f"the source of Argo CD Application {application}", chart)
    if chart:
        release = annotations.get(_RELEASE) and _named(annotations.get(_RELEASE_NAMESPACE), annotations[_RELEASE])
        return Owner(HELM, f"the values of Helm release {release}" if release else "its Helm chart's values", chart)
    # In its other mode, EnsureExists, the addon-manager leaves edits alone.
    if labels.get(_ADDON_MODE) == "Reconcile":
        return Owner(ADDON_MANAGER, "its manifest in the installer's add-on directory")
    return None
