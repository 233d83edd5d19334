"""How the API servers identify themselves to aggregated APIs."""

import pytest
from snapshots import pki
from snapshots.extensions import API_SERVICE, DISCOVERY, api_service, pod, server_pair, service
from snapshots.pki import FRONT_PROXY_CA
from snapshots.shapes import kubeadm
from snapshots.table import error, fault, healthy, warning
from snapshots.texts import PKI, manifest_path
from snapshots.wire import Answer

BOTH = "cp1 cp2"
CONFIGMAP = "ConfigMap/kube-system/extension-apiserver-authentication"
CLIENT, CA = f"{PKI}/front-proxy-client", f"{PKI}/front-proxy-ca"
SECOND_CA = pki.authority("front-proxy-ca", key="second")
BAD_CERTIFICATE = "failing or missing response: remote error: tls: bad certificate"
ALERT = Answer("http", "tls", "SSLV3_ALERT_BAD_CERTIFICATE", server_pair().certificate)


def bare():
    return kubeadm(workers=0)


def aggregating(answer=None, unavailable=None):
    return bare().then(pod, answer).then(service).then(api_service, unavailable=unavailable)


def publish(cluster, key, text):
    path = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
    cluster.objects[path]["data"][f"requestheader-{key}"] = text


def allow(cluster, flag, published=None, hosts=BOTH):
    cluster.flags(hosts, "apiserver", requestheader_allowed_names=flag)
    if published is not None:
        cluster.then(publish, "allowed-names", published)


def client(cluster, name="front-proxy-client", by=FRONT_PROXY_CA, hosts="cp2", **options):
    cluster.write_pair(hosts, CLIENT, pki.issue(name, by, **options)).restart(hosts, "apiserver")


def with_a_second_ca():
    return aggregating().write_pair("cp2", CA, SECOND_CA).then(client, by=SECOND_CA)


def names(result, hosts="", repairable=True, **fields):
    return result("front-proxy-allowed-names", CONFIGMAP, hosts, repairable=repairable, **fields)


ROWS = [
    healthy(
        "kubeadm's front proxy",
        aggregating,
        "front-proxy-flags",
        "front-proxy-certificate",
        "front-proxy-allowed-names",
    ),
    *(
        fault(
            f"one API server lacks {flag}",
            lambda flag=flag: aggregating().flags("cp2", "apiserver", **{flag: None}),
            error("front-proxy-flags", manifest_path("apiserver"), "cp2"),
        )
        for flag in (
            "proxy-client-cert-file",
            "proxy-client-key-file",
            "requestheader-client-ca-file",
            "requestheader-username-headers",
        )
    ),
    fault(
        "a flag is missing where there is no aggregated API",
        lambda: bare().flags(BOTH, "apiserver", proxy_client_cert_file=None, proxy_client_key_file=None),
        warning("front-proxy-flags", manifest_path("apiserver"), BOTH),
    ),
    fault(
        "no front-proxy CA is published",
        lambda: aggregating().then(publish, "client-ca-file", "").api_only(),
        error("front-proxy-flags", CONFIGMAP),
    ),
    fault(
        "the client certificate is from another CA",
        lambda: aggregating().then(client, by=SECOND_CA),
        error("front-proxy-certificate", f"{CLIENT}.crt", "cp2"),
    ),
    fault(
        "the client certificate is for servers",
        lambda: aggregating().then(client, usage=pki.SERVER),
        error("front-proxy-certificate", f"{CLIENT}.crt", "cp2"),
    ),
    fault(
        "only the ConfigMap still has the client certificate's CA",
        lambda: aggregating().write_pair(BOTH, CA, SECOND_CA).restart(BOTH, "apiserver"),
        error("front-proxy-certificate", f"{CLIENT}.crt", BOTH),
    ),
    fault(
        "one node has a CA of its own, which is not published",
        with_a_second_ca,
        error("front-proxy-certificate", f"{CLIENT}.crt", "cp2"),
    ),
    fault(
        "one node has a CA of its own, and both are published",
        lambda: with_a_second_ca().then(publish, "client-ca-file", FRONT_PROXY_CA.certificate + SECOND_CA.certificate),
        warning("front-proxy-certificate", f"{CA}.crt", "cp2"),
    ),
    healthy(
        "an old CA is still published",
        lambda: aggregating().then(publish, "client-ca-file", SECOND_CA.certificate + FRONT_PROXY_CA.certificate),
        "front-proxy-certificate",
    ),
    *(
        fault(
            f"the published names are {text}",
            lambda text=text: aggregating().then(publish, "allowed-names", text),
            names(result, hosts, found=text, expected='["front-proxy-client"]', opt_in=True),
        )
        for text, result, hosts in [
            ("[front-proxy-client]", error, ""),
            ('"front-proxy-client"', error, ""),
            ('[""]', error, ""),
            ('["aggregator"]', error, BOTH),
            ('["","front-proxy-client"]', warning, ""),
        ]
    ),
    fault(
        "the published names are damaged, and no node is examined",
        lambda: aggregating().then(publish, "allowed-names", "[front-proxy-client]").api_only(),
        names(error, repairable=False),
    ),
    fault(
        "one node's client certificate has another name",
        lambda: aggregating().then(client, "aggregator"),
        names(error, "cp2"),
    ),
    fault(
        "a name that would need quoting in the flag",
        lambda: aggregating().then(client, "front,proxy"),
        names(error, "cp2", repairable=False),
    ),
    fault(
        "one node's flag omits the name", lambda: aggregating().then(allow, "other", hosts="cp2"), names(warning, "cp2")
    ),
    fault("only the ConfigMap still has the name", lambda: aggregating().then(allow, "other"), names(error, BOTH)),
    healthy(
        "another front proxy is allowed too",
        lambda: aggregating().then(allow, "other,front-proxy-client", '["other","front-proxy-client"]'),
        "front-proxy-allowed-names",
    ),
    healthy("an empty list allows any name", lambda: aggregating().then(allow, "", "[]"), "front-proxy-allowed-names"),
    *(
        row
        for name, build in {
            "in the APIService's condition": lambda: aggregating(unavailable=BAD_CERTIFICATE),
            "with a TLS alert": lambda: aggregating(ALERT, "failing or missing response"),
            "with HTTP 401": lambda: aggregating().fail(DISCOVERY, 401),
            "as anonymous": lambda: aggregating().fail(DISCOVERY, 403, 'User "system:anonymous" cannot get path'),
        }.items()
        for row in (
            fault(
                f"an empty list, and a server rejects the front proxy {name}",
                lambda build=build: build().then(allow, "", "[]"),
                names(error, found="[]"),
                resembles=["apiservice-unavailable"],
            ),
            fault(
                f"all agrees, and a server rejects the front proxy {name}",
                build,
                error("apiservice-unavailable", API_SERVICE),
                resembles=["front-proxy-allowed-names"],
            ),
        )
    ),
    fault(
        "a server rejects an expired client certificate",
        lambda: aggregating(unavailable=BAD_CERTIFICATE).then(client, days=(-366, -1)),
        error("certificate-expired", f"{CLIENT}.crt", "cp2", repairable=True),
        resembles=["apiservice-unavailable", "front-proxy-certificate"],
    ),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
