"""Who owns an object, as seen through a query's fields, and what apiwire_extra_locations refuses."""

import json

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.module_utils._mask import mask_object
from ansible_collections.apiwire.k8s.plugins.module_utils._queries import project
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.settings import read_settings
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.owners import OWNER_FIELDS, owner_of

CHART = {"app.kubernetes.io/managed-by": "Helm"}
RELEASE = {"meta.helm.sh/release-name": "cni", "meta.helm.sh/release-namespace": "net"}
FLUX = {"helm.toolkit.fluxcd.io/name": "cni", "helm.toolkit.fluxcd.io/namespace": "flux"}


def reference(api, kind, **more):
    return {"ownerReferences": [{"apiVersion": api, "kind": kind, "name": "default", **more}]}


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, None),
        ({"labels": {"app.kubernetes.io/instance": "cni"}}, None),
        ({"labels": CHART, "annotations": RELEASE}, ("Helm", "release net/cni", True)),
        ({"labels": {**CHART, **FLUX}, "annotations": RELEASE}, ("Flux", "HelmRelease flux/cni", True)),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "cni:apps/DaemonSet:a/b"}}, ("Argo CD", "cni", False)),
        ({"labels": {"olm.owner": "cni.v1", "olm.owner.namespace": "net"}}, ("OLM", "net/cni.v1", False)),
        ({"labels": {"addonmanager.kubernetes.io/mode": "Reconcile"}}, ("addon-manager", "directory", False)),
        ({"labels": {"addonmanager.kubernetes.io/mode": "EnsureExists"}}, None),
        (
            reference("operator.tigera.io/v1", "Installation", controller=True),
            ("operator", "Installation default", False),
        ),
        (reference("v1", "Namespace"), None),
        (reference("rbac.authorization.k8s.io/v1", "ClusterRole"), None),
    ],
)
def test_the_owner_is_told_from_the_fields_that_leave_the_node(metadata, expected):
    owner = owner_of(project(mask_object({"metadata": metadata}), OWNER_FIELDS)["metadata"])
    assert (owner is None) == (expected is None)
    if owner:
        assert (owner.tool, owner.source.endswith(expected[1]), owner.chart) == (expected[0], True, expected[2])


def test_cert_manager_owns_only_the_ca():
    metadata = {"labels": CHART, "annotations": {"cert-manager.io/inject-ca-from": "net/serving"}}
    assert (owner_of(metadata).tool, owner_of(metadata, ca=True).tool) == ("Helm", "cert-manager")


AGENT = {"kind": "DaemonSet", "name": "agent", "server": "flags.master"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("flags.master", "must be a list of mappings"),
        (["flags.master"], r"\[0\] must be a mapping"),
        ([AGENT, {**AGENT, "sever": "a"}], r"\[1\] has the key `sever`"),
        ([{**AGENT, "kind": "Secret"}], "kind must be one of"),
        ([{**AGENT, "name": "../secrets/a"}], "name is missing, or is not a name"),
        ([{**AGENT, "kind": "ConfigMap"}], "namespace is missing"),
        ([{**AGENT, "host": "a"}], "needs one of"),
        ([{**AGENT, "server": "env[?name="}], "server is not JMESPath"),
        ([{**AGENT, "restart": "DaemonSet/agent"}], "lists a ConfigMap's readers"),
    ],
)
def test_a_wrong_location_is_refused_by_its_place(given, words):
    with pytest.raises(InputError, match=f"apiwire_extra_locations.*{words}"):
        read_settings({"apiwire_extra_locations": given})


def test_locations_may_be_json_or_one_mapping():
    forms = ([AGENT], AGENT, json.dumps([AGENT]))
    read = [read_settings({"apiwire_extra_locations": form}).extra_locations for form in forms]
    assert read == [[{**AGENT, "restart": []}]] * 3
