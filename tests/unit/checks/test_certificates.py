"""Certificates with the wrong dates, key or SANs, and clients with another CA."""

import pytest
from snapshots import pki, texts
from snapshots.api import resource
from snapshots.host import BUILT
from snapshots.kops import kops
from snapshots.pki import CA, ETCD_CA, FRONT_PROXY_CA, NOW, OTHER_CA
from snapshots.shapes import (
    ADDRESSES,
    CLUSTER_INFO,
    ENDPOINT,
    KUBEADM_CONFIG,
    LB_NAME,
    client_pair,
    kubeadm,
    kubelet_pair,
    kubespray,
    serving_pair,
)
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.texts import ADMIN_CONF, KUBECONFIGS, KUBELET_CONF, KUBELET_PEM, PKI, ROOT_CONFIG, encode

BOTH = "cp1 cp2"
SERVING, SCHEDULER_CONF = f"{PKI}/apiserver.crt", KUBECONFIGS["scheduler"]
NAME = "api.example.test"
# Days from now.
EXPIRED, EXPIRING, NOT_YET = (-366, -1), (-355, 10), (1, 366)
# By file, the common name and the CA.
CLIENT_FILES = {
    "apiserver-kubelet-client": ("kube-apiserver-kubelet-client", CA),
    "apiserver-etcd-client": ("kube-apiserver-etcd-client", ETCD_CA),
    "front-proxy-client": ("front-proxy-client", FRONT_PROXY_CA),
    "etcd/server": ("cp2", ETCD_CA),
    "etcd/peer": ("cp2", ETCD_CA),
    "etcd/healthcheck-client": ("kube-etcd-healthcheck-client", ETCD_CA),
}


def small(**keywords):
    return kubeadm(workers=1, **keywords)


def serve(cluster, hosts, *sans, restart=True, changed=NOW - 600, **options):
    for host in hosts.split():
        cluster.write_pair(host, f"{PKI}/apiserver", serving_pair(host, *sans, **options), changed)
    if restart:
        cluster.restart(hosts, "apiserver")


def reissue(cluster, stem, days):
    cluster.write_pair("cp2", f"{PKI}/{stem}", pki.issue(*CLIENT_FILES[stem], days=days))


def embed(cluster, host, client, pair):
    server = texts.kubeconfig_values(cluster[host].text(KUBECONFIGS[client])).get("server", ENDPOINT)
    text = texts.kubeconfig(server.removeprefix("https://"), CA.certificate, texts.embedded(pair))
    cluster.write(host, KUBECONFIGS[client], text, BUILT)


def with_client(client, days, host="cp2"):
    return small().then(embed, host, client, client_pair(client, days=days))


def with_kubelet(days):
    pair = kubelet_pair("w1", days=days)
    return small().write("w1", KUBELET_PEM, pair.certificate + pair.key)


def external_ca(cluster, hosts=BOTH):
    cluster.remove(hosts, f"{PKI}/ca.key")


def record(cluster, *sans, **settings):
    cluster.write_configmap("kubeadm-config", texts.kubeadm_config(ENDPOINT, apiServer={"certSANs": sans}, **settings))


def trust(cluster, host, path, *authorities):
    bundle = "".join(authority.certificate for authority in authorities)
    cluster.replace(host, path, encode(CA.certificate), encode(bundle))


def move_service(cluster, address):
    cluster.add(resource("v1", "Service", "default/kubernetes", spec={"clusterIP": address, "clusterIPs": [address]}))
    cluster.serve(f"{address}:443", *(f"{ADDRESSES[host]}:6443" for host in BOTH.split()))


def retiring(name=NAME):
    return small(sans=[NAME]).given(apiwire_retire_sans=[name])


DATES = [
    *(
        fault(
            f"{stem}.crt has expired",
            lambda stem=stem: small().then(reissue, stem, EXPIRED),
            error("certificate-expired", f"{PKI}/{stem}.crt", "cp2", repairable=True, opt_in=False),
        )
        for stem in CLIENT_FILES
    ),
    *(
        fault(
            f"the certificate of {client} has expired",
            lambda client=client: with_client(client, EXPIRED, "cp1"),
            error("certificate-expired", KUBECONFIGS[client], "cp1", repairable=True),
        )
        for client in ("admin", "super-admin", "controller-manager", "scheduler")
    ),
    fault(
        "one API server's certificate has expired",
        lambda: small().then(serve, "cp2", LB_NAME, days=EXPIRED),
        error("certificate-expired", SERVING, "cp2", repairable=True),
    ),
    fault(
        "a kubelet's certificate has expired",
        lambda: with_kubelet(EXPIRED),
        error("certificate-expired", KUBELET_PEM, "w1", repairable=True),
    ),
    fault(
        "the certificate of a kubelet whose Node was deleted has expired",
        lambda: with_kubelet(EXPIRED).delete("/api/v1/nodes/w1"),
        error("certificate-expired", KUBELET_PEM, "w1"),
    ),
    fault(
        "root's copy of admin.conf has expired",
        lambda: small().then(embed, "cp2", "root", client_pair("admin", days=EXPIRED)),
        error("certificate-expired", ROOT_CONFIG, "cp2", repairable=True),
    ),
    fault(
        "a person's own certificate in root's kubeconfig has expired",
        lambda: small().then(embed, "cp2", "root", pki.issue("visitor", CA, days=EXPIRED)),
        error("certificate-expired", ROOT_CONFIG, "cp2"),
    ),
    healthy(
        "root's kubeconfig for another cluster has expired",
        lambda: small().write(
            "w1",
            ROOT_CONFIG,
            texts.kubeconfig(
                "other.example.test:6443",
                OTHER_CA.certificate,
                texts.embedded(client_pair("admin", OTHER_CA, days=EXPIRED)),
            ),
        ),
        "certificate-expired",
        "kubeconfig-ca",
    ),
    healthy(
        "an expired certificate that nothing names",
        lambda: small().write_pair("cp2", f"{PKI}/apiserver-old", serving_pair("cp2", days=EXPIRED)),
        "certificate-expired",
    ),
    fault(
        "a certificate has expired, and only another node has the CA's key",
        lambda: with_client("scheduler", EXPIRED).then(external_ca, "cp2"),
        error("certificate-expired", SCHEDULER_CONF, "cp2", repairable=True),
    ),
    fault(
        "a certificate from an external CA has expired",
        lambda: with_client("scheduler", EXPIRED).then(external_ca),
        error("certificate-expired", SCHEDULER_CONF, "cp2"),
    ),
    fault(
        "a certificate has expired on a node that kops owns",
        lambda: kops(workers=0).then(reissue, "front-proxy-client", EXPIRED),
        error("certificate-expired", f"{PKI}/front-proxy-client.crt", "cp2"),
    ),
    fault(
        "a certificate has ten days left",
        lambda: with_client("admin", EXPIRING),
        warning("certificate-expiring", ADMIN_CONF, "cp2", repairable=True, opt_in=True),
        resembles=["certificate-expired"],
    ),
    fault(
        "a kubelet has not rotated its certificate",
        lambda: with_kubelet(EXPIRING),
        warning("certificate-expiring", KUBELET_PEM, "w1", repairable=True),
    ),
    healthy("a certificate has 31 days left", lambda: with_client("admin", (-334, 31)), "certificate-expiring"),
    healthy("a kubelet's certificates last a week", lambda: with_kubelet((-1, 6)), "certificate-expiring"),
    healthy(
        "kubeadm issues for 30 days, and 20 are left",
        lambda: with_client("admin", (-10, 20)).then(record, certificateValidityPeriod="720h"),
        "certificate-expiring",
    ),
    fault(
        "kubeadm issues for 30 days, and 5 are left",
        lambda: with_client("admin", (-25, 5)).then(record, certificateValidityPeriod="720h"),
        warning("certificate-expiring", ADMIN_CONF, "cp2", repairable=True),
    ),
    fault(
        "a client's certificate is not valid yet",
        lambda: with_client("scheduler", NOT_YET),
        error("certificate-not-yet-valid", SCHEDULER_CONF, "cp2"),
    ),
    fault(
        "the API server's etcd client certificate is not valid yet",
        lambda: small().then(reissue, "apiserver-etcd-client", NOT_YET),
        error("certificate-not-yet-valid", f"{PKI}/apiserver-etcd-client.crt", "cp2"),
    ),
    healthy(
        "a certificate was issued a minute ago",
        lambda: with_client("scheduler", (-1 / 1440, 365)),
        "certificate-not-yet-valid",
    ),
]

KEYS = [
    fault(
        "the API server's key is another",
        lambda: small().write("cp2", f"{PKI}/apiserver.key", OTHER_CA.key),
        error("certificate-key-mismatch", SERVING, "cp2", repairable=True),
    ),
    fault(
        "the API server's key is another, under an external CA",
        lambda: small().write("cp2", f"{PKI}/apiserver.key", OTHER_CA.key).then(external_ca),
        error("certificate-key-mismatch", SERVING, "cp2"),
    ),
    fault(
        "another node's certificate was copied without its key",
        lambda: small().write("cp2", SERVING, serving_pair("cp1", LB_NAME, ADDRESSES["cp2"]).certificate),
        error("certificate-key-mismatch", SERVING, "cp2", repairable=True),
        resembles=["certificate-not-served"],
    ),
    fault(
        "a client's key is missing",
        lambda: small().remove("cp1", f"{PKI}/apiserver-kubelet-client.key"),
        error("certificate-key-mismatch", f"{PKI}/apiserver-kubelet-client.crt", "cp1"),
    ),
    fault(
        "a key cannot be read",
        lambda: small().write("cp1", f"{PKI}/apiserver.key", error="Permission denied"),
        unknown("certificate-key-mismatch", SERVING, "cp1"),
    ),
    fault(
        "the key in a kubeconfig is another",
        lambda: small().then(embed, "cp1", "scheduler", pki.Pair(client_pair("scheduler").certificate, OTHER_CA.key)),
        error("certificate-key-mismatch", SCHEDULER_CONF, "cp1"),
    ),
    healthy(
        "no node has the CA's key",
        lambda: small().then(external_ca),
        "certificate-key-mismatch",
        "certificate-request-missing",
    ),
    fault(
        "the API server has not loaded the certificate of ten minutes ago",
        lambda: small().then(serve, "cp2", LB_NAME, NAME, restart=False),
        error("certificate-not-served", SERVING, "cp2"),
    ),
    fault(
        "the API server has not loaded the certificate of ten seconds ago",
        lambda: small().then(serve, "cp2", LB_NAME, NAME, restart=False, changed=NOW - 10),
        error("certificate-not-served", SERVING, "cp2", repairable=True),
    ),
    healthy(
        "the API server has loaded a new certificate",
        lambda: small().then(serve, "cp2", LB_NAME, NAME),
        "certificate-not-served",
        "certificate-name-unrecorded",
    ),
    healthy(
        "an SNI certificate answers in place of the usual one",
        lambda: (
            small()
            .flags("cp2", "apiserver", tls_sni_cert_key=f"{PKI}/sni.pem,{PKI}/sni.key")
            .running("cp2", "apiserver", certificate=serving_pair("cp2", LB_NAME, NAME).certificate)
        ),
        "certificate-not-served",
    ),
]

SANS = [
    fault(
        "the `kubernetes` Service has an address that no certificate has",
        lambda: small().then(move_service, "10.112.0.1"),
        error("certificate-name-missing", "10.112.0.1", BOTH, repairable=True),
    ),
    healthy(
        "the range of Services has changed, and the `kubernetes` Service has kept its address",
        lambda: small().flags(BOTH, "apiserver", service_cluster_ip_range="10.64.0.0/10"),
        "certificate-name-missing",
    ),
    *(
        fault(
            f"the certificate on {hosts} lacks the endpoint",
            lambda hosts=hosts: small().then(serve, hosts),
            error("certificate-name-missing", LB_NAME, hosts, repairable=True, expected=LB_NAME),
        )
        for hosts in ("cp2", BOTH)
    ),
    *(
        fault(
            f"apiwire_extra_sans has {written}",
            lambda written=written: small().given(apiwire_extra_sans=[written]),
            error("certificate-name-missing", san, BOTH, repairable=True),
            resembles=["certificate-name-unrecorded"],
        )
        for written, san in {"API.example.test": NAME, "2001:db8:0::1": "2001:db8::1"}.items()
    ),
    fault(
        "a SAN is missing, and a control-plane node is left out",
        lambda: small().given(apiwire_extra_sans=[NAME]).limit("cp1 w1"),
        error("certificate-name-missing", NAME, "cp1"),
    ),
    fault(
        "a SAN is missing on nodes that kops owns",
        lambda: kops(workers=0).given(apiwire_extra_sans=[NAME]),
        error("name-not-in-installer", "spec.additionalSans"),
        error("certificate-name-missing", NAME, BOTH),
    ),
    fault(
        "a SAN is missing from a certificate that does not match its key",
        lambda: small().given(apiwire_extra_sans=[NAME]).write("cp2", f"{PKI}/apiserver.key", OTHER_CA.key),
        error("certificate-name-missing", NAME, BOTH),
        error("certificate-key-mismatch", SERVING, "cp2", repairable=True),
    ),
    healthy(
        "a wildcard covers the declared SAN",
        lambda: small(sans=["*.example.test"]).given(apiwire_extra_sans=[NAME]),
        "certificate-name-missing",
        "certificate-name-unrecorded",
    ),
    healthy("each of kubespray's certificates has loopback", kubespray, "certificate-name-missing"),
    *(
        fault(
            f"certSANs has {san}, which was never issued",
            lambda san=san: small().then(record, san),
            error("certificate-name-not-issued", san, BOTH, repairable=True),
            resembles=["certificate-name-missing"],
        )
        for san in (NAME, "*.late.example.test")
    ),
    fault(
        "a SAN in certSANs has reached one node of two",
        lambda: small(sans=[NAME]).then(serve, "cp2", LB_NAME),
        error("certificate-name-not-issued", NAME, "cp2", repairable=True),
    ),
    healthy(
        "certSANs spells a SAN in another way",
        lambda: small(sans=[NAME, "2001:db8::1"]).then(record, "API.example.test", "2001:db8:0::1"),
        "certificate-name-not-issued",
    ),
    fault(
        "a declared SAN is issued, and certSANs lacks it",
        lambda: small(sans=[NAME]).then(record).given(apiwire_extra_sans=[NAME]),
        warning("certificate-name-unrecorded", KUBEADM_CONFIG, repairable=True, opt_in=True, expected=NAME),
    ),
    healthy(
        "the declared SAN is the endpoint, which kubeadm adds itself",
        lambda: small().given(apiwire_extra_sans=[LB_NAME]),
        "certificate-name-unrecorded",
    ),
    fault(
        "a SAN is missing under an external CA",
        lambda: small().then(external_ca).given(apiwire_extra_sans=[NAME]),
        error("certificate-name-missing", NAME, BOTH),
        error("certificate-request-missing", f"{PKI}/apiserver.csr", BOTH, repairable=True),
    ),
    fault(
        "a SAN is missing, and the external CA has answered for another key",
        lambda: (
            small(sans=[NAME])
            .then(serve, "cp2", LB_NAME)
            .then(external_ca)
            .write("cp2", f"{PKI}/apiserver-signed.pem", serving_pair("cp2", LB_NAME, NAME, key="other").certificate)
        ),
        error("certificate-name-not-issued", NAME, "cp2"),
        error("certificate-request-missing", f"{PKI}/apiserver.csr", "cp2", repairable=True),
    ),
    fault(
        "a SAN is missing, and the external CA has answered",
        lambda: (
            small(sans=[NAME])
            .then(serve, "cp2", LB_NAME, key="cp2")
            .then(external_ca)
            .write("cp2", f"{PKI}/apiserver-signed.pem", serving_pair("cp2", LB_NAME, NAME, key="cp2").certificate)
        ),
        error("certificate-name-not-issued", NAME, "cp2", repairable=True),
        resembles=["certificate-request-missing"],
    ),
    fault(
        "a SAN is missing, and only another node has the CA's key",
        lambda: small().then(serve, "cp2").then(external_ca, "cp2"),
        error("certificate-name-missing", LB_NAME, "cp2", repairable=True),
        resembles=["certificate-request-missing"],
    ),
]

RETIRED_SANS = [
    fault("a retired SAN", retiring, error("certificate-name-retired", NAME, BOTH, repairable=True, found=NAME)),
    fault(
        "a retired SAN that only certSANs has",
        lambda: retiring().then(serve, BOTH, LB_NAME),
        error("certificate-name-retired", NAME, repairable=True),
        resembles=["certificate-name-not-issued"],
    ),
    *(
        fault(f"a retired SAN is {why}", lambda san=san: retiring(san), error("certificate-name-retired", san, hosts))
        for why, (san, hosts) in {
            "the endpoint": (LB_NAME, BOTH),
            "the kubernetes Service's name": ("kubernetes.default.svc", BOTH),
            "the kubernetes Service's address": ("10.96.0.1", BOTH),
            "an API server's own address": (ADDRESSES["cp2"], "cp2"),
        }.items()
    ),
    *(
        fault(f"a retired SAN, and {name}", build, error("certificate-name-retired", NAME, BOTH))
        for name, build in {
            "a kubelet verifies it": lambda: (
                retiring()
                .replace("w1", KUBELET_CONF, "    server:", f"    tls-server-name: {NAME}\n    server:")
                .restart("w1", "kubelet")
            ),
            "a worker is left out": lambda: retiring().limit(BOTH),
        }.items()
    ),
    fault(
        "a retired SAN, and the token issuer has it",
        lambda: retiring().flags(BOTH, "apiserver", service_account_issuer=f"https://{NAME}"),
        error("certificate-name-retired", NAME, BOTH),
        warning("token-issuer", f"https://{NAME}", BOTH),
    ),
    healthy("a retired SAN that is gone", lambda: retiring("old.example.test"), "certificate-name-retired"),
]

CLIENTS_CAS = [
    *(
        fault(
            f"{client} has another CA",
            lambda host=host, client=client: small().then(trust, host, KUBECONFIGS[client], OTHER_CA),
            error("kubeconfig-ca", KUBECONFIGS[client], host, repairable=True),
            resembles=["several-clusters"],
        )
        for client, host in {"kubelet": "w1", "admin": "cp2", "scheduler": "cp2"}.items()
    ),
    fault(
        "admin.conf is another cluster's",
        lambda: (
            small().then(embed, "cp2", "admin", client_pair("admin", OTHER_CA)).then(trust, "cp2", ADMIN_CONF, OTHER_CA)
        ),
        error("kubeconfig-ca", ADMIN_CONF, "cp2"),
    ),
    fault(
        "root's kubeconfig has this endpoint and another CA",
        lambda: small().then(trust, "cp2", ROOT_CONFIG, OTHER_CA),
        warning("kubeconfig-ca", ROOT_CONFIG, "cp2"),
    ),
    healthy(
        "a kubelet has two CAs, as in a rotation",
        lambda: small().then(trust, "w1", KUBELET_CONF, OTHER_CA, CA).restart("w1", "kubelet"),
        "kubeconfig-ca",
    ),
    fault(
        "cluster-info has another CA",
        lambda: small().write_configmap("cluster-info", texts.kubeconfig(ENDPOINT, OTHER_CA.certificate)),
        error("cluster-info-ca", CLUSTER_INFO, repairable=True),
    ),
    healthy(
        "cluster-info has two CAs",
        lambda: small().write_configmap(
            "cluster-info", texts.kubeconfig(ENDPOINT, OTHER_CA.certificate + CA.certificate)
        ),
        "cluster-info-ca",
    ),
    fault(
        "cluster-info is not signed for a token",
        lambda: small().answer("signatures", {"unsigned": 1}),
        error("cluster-info-signatures", CLUSTER_INFO),
    ),
    fault(
        "cluster-info's signatures cannot be checked",
        lambda: small().answer("signatures", {"error": "secrets is forbidden"}),
        unknown("cluster-info-signatures", CLUSTER_INFO),
    ),
    healthy(
        "cluster-info's signatures are left out without a node",
        lambda: small().answer("signatures", {"unsigned": 1}).api_only(),
        "cluster-info-signatures",
    ),
]

ROWS = [*DATES, *KEYS, *SANS, *RETIRED_SANS, *CLIENTS_CAS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def test_many_expired_certificates_are_one_cause():
    cluster = with_kubelet(EXPIRED)
    for stem in CLIENT_FILES:
        reissue(cluster, stem, EXPIRED)
    report = cluster.verify()
    assert [(cause["rule"], len(cause["findings"])) for cause in report["causes"]] == [("certificate-expired", 7)]
