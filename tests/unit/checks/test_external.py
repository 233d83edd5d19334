"""The addresses that are used from outside the cluster, by people and by kops."""

import pytest
from snapshots.pki import OTHER_CA
from snapshots.shapes import CP1, CP2, ENDPOINT, kubeadm, serving_pair
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.wire import DROPPED, REFUSED, serving

NAME, IP = "api.prod.example.test", "198.51.100.7"
PUBLIC = f"{NAME}:443"
OTHER_CLUSTER = serving(serving_pair("cp1", NAME, by=OTHER_CA))
KOPS_NAME = "api.internal.prod.example.test"
KOPS_PLACEHOLDER = "203.0.113.123"
KOPS_MANIFEST = {
    "apiVersion": "kops.k8s.io/v1alpha2",
    "kind": "Cluster",
    "metadata": {"name": "prod.example.test"},
    "spec": {},
}


def publish(cluster, *backends):
    """Only the controller resolves the name."""
    return cluster.resolve(NAME, IP, on="controller").serve(PUBLIC, *backends, on="controller")


def external(*backends):
    return publish(kubeadm(sans=[NAME]), *backends).given(apiwire_external_endpoints=[PUBLIC])


def kops(*backends):
    """kops's addresses, on nodes that are otherwise laid out as kubeadm's."""
    cluster = kubeadm(endpoint=f"{KOPS_NAME}:443", sans=[NAME]).resolve(KOPS_NAME, "192.0.2.3")
    return publish(cluster.serve(f"{KOPS_NAME}:443", CP1, CP2), *backends).given(apiwire_kops_manifest=KOPS_MANIFEST)


ROWS = [
    *(
        fault(
            f"an external address {name}",
            lambda answer=answer: external(answer),
            warning("external-endpoint-unreachable", PUBLIC),
        )
        for name, answer in {"refuses": REFUSED, "drops connections": DROPPED}.items()
    ),
    fault(
        "an external name does not resolve",
        lambda: external(CP1).resolve(NAME, on="controller"),
        warning("external-endpoint-unreachable", PUBLIC),
    ),
    fault(
        "an external address cannot be tried",
        lambda: external(CP1).answer("external", {"error": "HTTPS_PROXY is not a URL"}),
        unknown("external-endpoint-unreachable", PUBLIC),
        resembles=["rule-failed"],
    ),
    healthy(
        "an external address that no node can reach",
        lambda: external(CP1, CP2),
        "external-endpoint-unreachable",
        "external-endpoint-certificate",
        "external-endpoint-in-use",
    ),
    *(
        fault(
            f"an external address leads to {name}",
            lambda answer=answer: external(answer),
            error("external-endpoint-certificate", PUBLIC),
        )
        for name, answer in {
            "another cluster": OTHER_CLUSTER,
            "an API server that was not examined and lacks the name": serving(serving_pair("cp3")),
            "an API server that was not examined and has expired": serving(serving_pair("cp3", NAME, days=(-366, -1))),
        }.items()
    ),
    fault(
        "the nodes' endpoint is listed as external",
        lambda: kubeadm().given(apiwire_external_endpoints=[ENDPOINT]),
        warning("external-endpoint-in-use", ENDPOINT),
    ),
    healthy(
        "root's kubeconfig uses the external address",
        lambda: external(CP1).point("cp1", "root", PUBLIC).resolve(NAME, IP).serve(PUBLIC, CP1),
        "external-endpoint-in-use",
        "kubeconfig-server",
    ),
    fault(
        "the name that kops derives is still its placeholder",
        lambda: kops(CP1).resolve(NAME, KOPS_PLACEHOLDER, on="controller"),
        warning("installer-address", PUBLIC, found=f"https://{PUBLIC}"),
    ),
    fault(
        "the address that kops derives drops connections", lambda: kops(DROPPED), warning("installer-address", PUBLIC)
    ),
    fault(
        "the address that kops derives is another cluster's",
        lambda: kops(OTHER_CLUSTER),
        warning("installer-address", PUBLIC),
    ),
    fault(
        "the address that kops derives cannot be tried",
        lambda: kops(CP1).answer("handshake", {"error": "HTTPS_PROXY is not a URL"}),
        unknown("installer-address", PUBLIC),
    ),
    healthy("the address that kops derives works", lambda: kops(CP1, CP2), "installer-address"),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
