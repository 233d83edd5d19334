"""A cluster that kops owns."""

from .shapes import api_servers, kubeadm

_INTERNAL, _PUBLIC = "api.internal.prod.example.test", "api.prod.example.test"
KOPS_ENDPOINT = f"{_INTERNAL}:443"
_MANIFEST = {
    "apiVersion": "kops.k8s.io/v1alpha2",
    "kind": "Cluster",
    "metadata": {"name": "prod.example.test"},
    "spec": {},
}


def kops(**sizes):
    """kops's manifest and addresses, on nodes that are otherwise laid out as kubeadm's."""
    cluster = kubeadm(endpoint=KOPS_ENDPOINT, sans=[_PUBLIC], **sizes)
    cluster.resolve(_INTERNAL, "192.0.2.3").resolve(_PUBLIC, "192.0.2.3")
    cluster.answer("operator_route", {"server": f"https://{KOPS_ENDPOINT}", "proxy": None, "works": True})
    return cluster.serve(KOPS_ENDPOINT, *api_servers(cluster)).given(apiwire_kops_manifest=_MANIFEST)
