"""The API server's paths to webhooks and aggregated APIs."""

from functools import partial

import pytest
from snapshots import pki, texts
from snapshots.extensions import (
    API_SERVICE,
    APP,
    CLUSTER_IP,
    CRD,
    DEPLOYMENT,
    DISCOVERY,
    HOOK_CA,
    HOST,
    OLD_CA,
    PUBLIC_CA,
    SERVICE,
    WEBHOOK,
    api_service,
    client_config,
    conversion,
    external_name,
    pod,
    pod_address,
    server_pair,
    service,
    webhook,
    with_chain,
)
from snapshots.kops import kops
from snapshots.shapes import CLOSED, CP1, kubeadm
from snapshots.table import check, error, fault, healthy, unknown, warning
from snapshots.wire import DROPPED, NO_ROUTE, PLAIN_HTTP, REFUSED, Answer, serving

BOTH = "cp1 cp2"
NAME, MANAGER = "app.kubernetes.io/name", {"control-plane": "controller-manager"}
EXTERNAL_NAME, EXTERNAL_IP = "hook.example.test", "198.51.100.9"
URL = f"https://{EXTERNAL_NAME}"
INTERMEDIATE, EXPIRED_CA = pki.authority("Intermediate", HOOK_CA), pki.authority("Expired CA", days=(-400, -1))
EXPIRED, OLDER, OTHER = server_pair(days=(-200, -1)), server_pair(days=(-200, 60)), server_pair("other.apps.svc")
HELM = {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": {"meta.helm.sh/release-name": "hook"}}
OPERATED = {"ownerReferences": [{"apiVersion": "example.test/v1", "kind": "Hook", "name": "hook", "controller": True}]}
INJECTED = {"annotations": {"cert-manager.io/inject-ca-from": "apps/serving"}}
PROXY = "http://proxy.example.test:3128"


def bare():
    return kubeadm(workers=0)


def backed(*pod_arguments, **pod_keywords):
    """A Service with one pod, which nothing calls yet."""
    return bare().then(pod, *pod_arguments, **pod_keywords).then(service)


def hooked(*pod_arguments, bundle=HOOK_CA, **pod_keywords):
    return backed(*pod_arguments, **pod_keywords).then(webhook, client_config(bundle))


def external(*answers):
    return bare().resolve(EXTERNAL_NAME, EXTERNAL_IP).serve(f"{EXTERNAL_IP}:443", *answers)


def at_url(*answers, bundle=HOOK_CA):
    return external(*answers).then(webhook, client_config(bundle, f"{URL}/validate"))


def behind_external_name(pair):
    return external(serving(pair)).then(external_name, EXTERNAL_NAME).then(webhook)


def shared(labels=APP, serves=None, theirs=OTHER, by_hand=None, **service_keywords):
    """A Service whose selector matches a pod of its own and one of another workload."""
    cluster = bare().then(pod, serves, "hook", {**MANAGER, **labels}, by_hand=by_hand)
    return cluster.then(pod, theirs, "other", MANAGER).then(service, MANAGER, **service_keywords).then(webhook)


def with_canary(serves=None):
    cluster = bare().then(pod, labels={**APP, "track": "stable"})
    return cluster.then(pod, serves, "canary", {**APP, "track": "canary"}).then(service).then(webhook)


def behind_proxy(cluster, no_proxy, hosts=BOTH):
    """The nodes' network is exempt, or calls to kubelets would fail too."""
    cluster.running(hosts, "apiserver", env={"HTTPS_PROXY": PROXY, "NO_PROXY": f"{no_proxy},192.0.2.0/24"})


def routing_to_endpoints(cluster):
    cluster.flags(BOTH, "apiserver", enable_aggregator_routing="true")


def on_release(cluster, release, hosts=BOTH):
    cluster.replace(
        hosts, texts.manifest_path("apiserver"), "image: kube-apiserver", f"image: kube-apiserver:{release}"
    )


SERVICES = [
    fault(
        "an ExternalName, where one API server picks endpoints itself",
        lambda: behind_external_name(server_pair(HOST)).flags("cp2", "apiserver", enable_aggregator_routing="true"),
        error("extension-service", SERVICE, "cp2"),
    ),
    healthy(
        "every kind of caller, on two pods",
        lambda: (
            bare()
            .then(pod)
            .then(pod)
            .then(service, target="webhook")
            .then(webhook)
            .then(webhook, kind="Mutating")
            .then(conversion)
            .then(api_service)
        ),
        "extension-service",
        "extension-port",
        "extension-route",
        "extension-unchecked",
        "apiservice-orphaned",
        "apiservice-unavailable",
    ),
    healthy(
        "a rolling update with a pod that is not ready yet",
        lambda: (
            bare()
            .then(pod)
            .then(pod, revision="b2")
            .then(pod, REFUSED, revision="b2", ready=False)
            .then(service)
            .then(webhook)
        ),
        "extension-service",
        "extension-port",
        "extension-selector",
    ),
    healthy(
        "a webhook that an aggregated API serves through the kubernetes Service",
        lambda: bare().then(webhook, client_config(pki.CA, namespace="default", name="kubernetes")),
        "extension-service",
    ),
    *(
        fault(f"no Service for {name}", lambda caller=caller: bare().then(caller), result("extension-service", SERVICE))
        for name, (caller, result) in {
            "a validating webhook": (webhook, error),
            "a mutating webhook": (partial(webhook, kind="Mutating"), error),
            "a webhook that fails open": (partial(webhook, failurePolicy="Ignore"), error),
            "a webhook with no rules": (partial(webhook, resources=()), warning),
            "a CRD with two versions": (conversion, error),
            "a CRD with one version": (partial(conversion, versions=["v1"]), warning),
        }.items()
    ),
    fault(
        "a name that no Service could have",
        lambda: bare().then(webhook, client_config(name="a.b")),
        error("extension-service", "Service/apps/a.b"),
    ),
    fault(
        "no Service for an APIService",
        lambda: bare().then(api_service, unavailable="service/hook in apps is not present"),
        error("apiservice-orphaned", API_SERVICE),
        resembles=["apiservice-unavailable", "extension-service"],
    ),
    fault(
        "no Service for a webhook and an APIService",
        lambda: bare().then(webhook).then(api_service, unavailable="service/hook in apps is not present"),
        error("extension-service", SERVICE),
        error("apiservice-orphaned", API_SERVICE),
    ),
    *(
        fault(name, lambda build=build: build().then(webhook), error("extension-service", SERVICE))
        for name, build in {
            "the selector matches no pod": lambda: backed(labels={"app": "other"}),
            "no pod is ready": lambda: backed(ready=False),
            "no selector and no endpoint": lambda: bare().then(service, None),
            "no pod has a port of the targetPort's name": lambda: bare().then(pod).then(service, target="tls"),
        }.items()
    ),
    fault(
        "the Service lacks the port that is called",
        lambda: backed().then(webhook, client_config(port=8443)),
        error("extension-service", SERVICE, expected="port 8443", found="port 443"),
    ),
    fault(
        "a headless Service",
        lambda: hooked().then(service, clusterIP="None"),
        error("extension-service", SERVICE, BOTH),
    ),
    healthy(
        "a headless Service, where the API servers pick an endpoint themselves",
        lambda: hooked().then(service, clusterIP="None").then(routing_to_endpoints),
        "extension-service",
    ),
]

SELECTORS = [
    fault(
        "the selector matches another workload",
        shared,
        error(
            "extension-selector",
            SERVICE,
            repairable=True,
            opt_in=True,
            found="control-plane=controller-manager",
            expected="app=hook,control-plane=controller-manager",
        ),
        resembles=["extension-certificate"],
    ),
    *(
        fault(f"a shared selector, and {name}", build, error("extension-selector", SERVICE, repairable=repairable))
        for name, (build, repairable) in {
            "the other pod has no such port": (lambda: shared(theirs=REFUSED), True),
            "the other pod speaks plain HTTP": (lambda: shared(theirs=PLAIN_HTTP), True),
            "Helm owns the Service": (lambda: shared(metadata=HELM), True),
            "an operator owns the Service": (lambda: shared(metadata=OPERATED), False),
            "an operator is overruled": (lambda: shared(metadata=OPERATED).given(apiwire_force=True), True),
            "only versions tell the pods apart": (lambda: shared({"version": "v2", "app": "1.4.0"}), False),
            "only a label that was added by hand does": (lambda: shared({}, by_hand=APP), False),
            "no pod has the Service's name": (lambda: shared(serves=server_pair("third.apps.svc")), False),
            "the Deployment is gone": (
                lambda: shared().delete("/apis/apps/v1/namespaces/apps/deployments/hook"),
                False,
            ),
        }.items()
    ),
    fault(
        "a shared selector, and no caBundle vouches for the pod that has the name",
        lambda: shared(serves=server_pair(by=OLD_CA)),
        error("extension-selector", SERVICE),
        error("extension-ca-bundle", WEBHOOK, BOTH),
    ),
    fault(
        "two applications share the Service's certificate",
        lambda: (
            bare()
            .then(pod, None, "one", {**APP, NAME: "one"})
            .then(pod, None, "two", {**APP, NAME: "two"})
            .then(service)
            .then(webhook)
        ),
        warning("extension-selector", SERVICE, found="app=hook"),
    ),
    healthy("a canary", with_canary, "extension-selector"),
    fault(
        "a canary with another name's certificate",
        lambda: with_canary(OTHER),
        error("extension-certificate", SERVICE, BOTH),
        resembles=["extension-selector"],
    ),
]

CONNECTIONS = [
    fault("nothing listens on the targetPort", lambda: hooked(REFUSED), error("extension-port", SERVICE, BOTH)),
    fault("the targetPort speaks plain HTTP", lambda: hooked(PLAIN_HTTP), error("extension-port", SERVICE, BOTH)),
    fault(
        "one of two pods does not listen",
        lambda: hooked().then(pod, REFUSED).then(service),
        error("extension-port", SERVICE, BOTH),
    ),
    fault("nothing listens at a URL", lambda: at_url(REFUSED), error("extension-port", URL, BOTH)),
    fault("no route to the pod", lambda: hooked(NO_ROUTE), error("extension-route", SERVICE, BOTH)),
    fault("connections to the pod are dropped", lambda: hooked(DROPPED), error("extension-route", SERVICE, BOTH)),
    *(
        fault(
            f"one node's connections to the pod are {name}",
            lambda answer=answer: (
                hooked().serve(pod_address(1), answer, on="cp2").serve(f"{CLUSTER_IP}:443", answer, on="cp2")
            ),
            error("extension-route", SERVICE, "cp2"),
            resembles=["extension-port"],
        )
        for name, answer in {"dropped": DROPPED, "refused": REFUSED}.items()
    ),
    fault(
        "the pod answers, but its cluster IP does not",
        lambda: hooked().serve(f"{CLUSTER_IP}:443", REFUSED, on="cp1"),
        error("extension-route", SERVICE, "cp1"),
    ),
    healthy(
        "no cluster IP answers, where the API servers pick an endpoint themselves",
        lambda: hooked().serve(f"{CLUSTER_IP}:443", REFUSED).then(routing_to_endpoints),
        "extension-route",
    ),
    healthy(
        "no route from the nodes, where the API servers call through a tunnel",
        lambda: (
            hooked()
            .serve(pod_address(1), NO_ROUTE, on=BOTH)
            .flags(BOTH, "apiserver", egress_selector_config_file="/etc/kubernetes/egress.yaml")
        ),
        "extension-route",
    ),
    fault(
        "a URL's name does not resolve on one node",
        lambda: at_url(serving(server_pair(EXTERNAL_NAME))).resolve(EXTERNAL_NAME, on="cp2"),
        error("extension-route", URL, "cp2"),
    ),
    fault(
        "the cluster IP answers a node that cannot reach the pod directly",
        lambda: hooked().serve(pod_address(1), NO_ROUTE, on="cp2"),
        unknown("extension-unchecked", SERVICE, "cp2"),
        resembles=["extension-route"],
    ),
    fault(
        "the pod ends the handshake before it shows a certificate",
        lambda: hooked(Answer("tls", "tls", "SSLV3_ALERT_HANDSHAKE_FAILURE")),
        unknown("extension-unchecked", SERVICE, BOTH),
        resembles=["extension-port"],
    ),
]

PROXIES = [
    fault(
        "one node has 1.37, which matches a webhook by its cluster IP",
        lambda: hooked().then(on_release, "v1.37.0", "cp2").then(behind_proxy, ".svc"),
        error("extension-no-proxy", SERVICE, "cp2"),
    ),
    fault(
        "1.37 matches a webhook by its pod's address, where it picks an endpoint itself",
        lambda: hooked().then(routing_to_endpoints).then(on_release, "v1.37.1").then(behind_proxy, ".svc,10.96.0.0/12"),
        error("extension-no-proxy", SERVICE, BOTH),
    ),
    healthy(
        "1.37 needs no .svc",
        lambda: hooked().then(on_release, "v1.37.0").then(behind_proxy, "10.96.0.0/12"),
        "extension-no-proxy",
    ),
    *(
        healthy(
            f"1.37 with {flags} matches a webhook by name",
            lambda flags=flags: (
                hooked().flags(BOTH, "apiserver", **flags).then(on_release, "v1.37.0").then(behind_proxy, ".svc")
            ),
            "extension-no-proxy",
        )
        for flags in ({"feature_gates": "A=true,WebhookRoundTripLoadBalancing=false"}, {"emulated_version": "1.36"})
    ),
    fault(
        "a proxy is asked for an ExternalName by the Service's name",
        lambda: behind_external_name(server_pair(HOST)).then(behind_proxy, EXTERNAL_NAME),
        error("extension-no-proxy", SERVICE, BOTH),
    ),
    healthy(
        "1.37 asks a proxy for an ExternalName by its own name",
        lambda: behind_external_name(server_pair(HOST)).then(on_release, "v1.37.0").then(behind_proxy, "other.test"),
        "extension-no-proxy",
    ),
    fault(
        "NO_PROXY omits .svc on one node",
        lambda: hooked().then(behind_proxy, ".cluster.local,10.96.0.0/12", "cp2"),
        error("extension-no-proxy", SERVICE, "cp2"),
    ),
    fault(
        "NO_PROXY omits an aggregated API's cluster IP",
        lambda: backed().then(api_service, unavailable="proxyconnect tcp: EOF").then(behind_proxy, ".svc"),
        error("extension-no-proxy", SERVICE, BOTH),
        resembles=["apiservice-unavailable"],
    ),
    fault(
        "an aggregated API answers through the proxy",
        lambda: backed().then(api_service).then(behind_proxy, ".svc"),
        warning("extension-no-proxy", SERVICE, BOTH),
    ),
    fault(
        "NO_PROXY omits the pod network, where the API servers pick an endpoint themselves",
        lambda: backed().then(api_service).then(routing_to_endpoints).then(behind_proxy, ".svc,10.96.0.0/12"),
        warning("extension-no-proxy", SERVICE, BOTH),
    ),
    healthy(
        "NO_PROXY has .svc and the Service network",
        lambda: hooked().then(api_service).then(behind_proxy, ".svc,10.96.0.0/12"),
        "extension-no-proxy",
    ),
    healthy(
        "a URL that only the proxy reaches",
        lambda: at_url(DROPPED).then(behind_proxy, ".svc"),
        "extension-no-proxy",
        "extension-route",
    ),
]

CERTIFICATES = [
    *(
        fault(
            f"the pod's certificate {name}",
            lambda pair=pair: hooked(pair),
            result("extension-certificate", SERVICE, BOTH),
            resembles=["extension-ca-bundle", "extension-stale-certificate"],
        )
        for name, (pair, result) in {
            "is for another name": (OTHER, error),
            "has only a common name": (server_pair(sans=()), error),
            "is for clients": (server_pair(usage=pki.CLIENT), error),
            "has expired": (EXPIRED, error),
            "has expired under an intermediate": (
                with_chain(server_pair(by=INTERMEDIATE, days=(-9, -1)), INTERMEDIATE),
                error,
            ),
            "is not valid yet": (server_pair(days=(1, 365)), error),
            "expires soon": (server_pair(days=(-360, 5)), warning),
        }.items()
    ),
    *(
        healthy(f"the pod's certificate {name}", lambda pair=pair: hooked(pair), "extension-certificate")
        for name, pair in {
            "is issued for a day": server_pair(days=(-0.5, 0.5)),
            "has a wildcard": server_pair("*.apps.svc"),
            "has no extended key usage": server_pair(usage=()),
        }.items()
    ),
    healthy(
        "an APIService that skips verification",
        lambda: backed(server_pair("localhost", None)).then(
            api_service, client_config(None), insecureSkipTLSVerify=True
        ),
        "extension-certificate",
        "extension-ca-bundle",
    ),
    healthy("a URL", lambda: at_url(serving(server_pair(EXTERNAL_NAME))), "extension-certificate"),
    fault(
        "one server behind a URL has another name",
        lambda: at_url(serving(server_pair(EXTERNAL_NAME)), serving(OTHER)),
        error("extension-certificate", URL, BOTH),
    ),
    healthy(
        "an ExternalName with the Service's name", lambda: behind_external_name(server_pair(HOST)), "extension-service"
    ),
    fault(
        "an ExternalName with its own name",
        lambda: behind_external_name(server_pair(EXTERNAL_NAME)),
        error("extension-certificate", SERVICE, BOTH),
    ),
]

STALE_CERTIFICATES = [
    fault(
        "the pod serves the certificate from before a renewal",
        lambda: hooked(OLDER, mounts=server_pair()),
        warning("extension-stale-certificate", DEPLOYMENT, BOTH, repairable=True, opt_in=True),
    ),
    *(
        fault(
            f"the pod serves an expired certificate after a renewal, {name}",
            lambda keywords=keywords, resource=resource: backed(EXPIRED, mounts=server_pair(), **keywords).then(
                webhook, resources=[resource]
            ),
            error("extension-stale-certificate", DEPLOYMENT, BOTH, repairable=repairable, opt_in=True),
            resembles=["extension-certificate"],
        )
        for name, (keywords, resource, repairable) in {
            "and can be rolled out": ({}, "pods", True),
            "and is paused": ({"paused": True}, "configmaps", False),
            "and is recreated": ({"strategy": {"type": "Recreate"}}, "configmaps", True),
            "and is recreated behind its own webhook": ({"strategy": {"type": "Recreate"}}, "pods", False),
            "under Helm": ({"metadata": HELM}, "configmaps", True),
            "under an operator": ({"metadata": OPERATED}, "configmaps", False),
        }.items()
    ),
    fault(
        "the caBundle and the Secret have a new CA, and the pod has not",
        lambda: hooked(server_pair(by=OLD_CA, days=(-200, 60)), mounts=server_pair()),
        error("extension-stale-certificate", DEPLOYMENT, BOTH, repairable=True),
        resembles=["extension-ca-bundle"],
    ),
    fault(
        "only the Secret has a new CA, so the next restart breaks the webhook",
        lambda: hooked(server_pair(by=OLD_CA, days=(-200, 60)), mounts=server_pair(), bundle=OLD_CA),
        warning("extension-stale-certificate", DEPLOYMENT, BOTH),
        error("extension-ca-bundle", WEBHOOK, BOTH, repairable=True),
    ),
    healthy(
        "the pod makes newer certificates than its Secret has",
        lambda: hooked(mounts=OLDER),
        "extension-stale-certificate",
    ),
    healthy(
        "the pod mounts another name's certificate", lambda: hooked(OLDER, mounts=OTHER), "extension-stale-certificate"
    ),
]

NOT_A_CA = pki.issue("Unmarked CA", usage=None)

BUNDLES = [
    fault(
        "the caBundle's issuer is not marked as a CA",
        lambda: hooked(server_pair(by=NOT_A_CA), ca=NOT_A_CA, bundle=NOT_A_CA),
        error("extension-ca-bundle", WEBHOOK, BOTH),
    ),
    *(
        fault(
            f"the caBundle {name}",
            lambda bundle=bundle: hooked(bundle=bundle),
            error("extension-ca-bundle", WEBHOOK, BOTH, repairable=True, opt_in=True),
            resembles=["extension-certificate"],
        )
        for name, bundle in {
            "has another CA": OLD_CA,
            "has another CA of the same name": pki.authority("Webhook CA", key="another"),
            "is a placeholder": "\n",
            "is missing": None,
        }.items()
    ),
    *(
        fault(
            f"a stale caBundle on {subject}",
            lambda caller=caller: backed().then(caller, client_config(OLD_CA)),
            error("extension-ca-bundle", subject, BOTH, repairable=True),
        )
        for subject, caller in {API_SERVICE: api_service, CRD: conversion}.items()
    ),
    fault(
        "two callers have the same stale caBundle",
        lambda: hooked(bundle=OLD_CA).then(conversion, client_config(OLD_CA)),
        error("extension-ca-bundle", SERVICE, BOTH, repairable=True),
    ),
    fault(
        "one of two callers has a stale caBundle",
        lambda: hooked().then(conversion, client_config(OLD_CA)),
        error("extension-ca-bundle", CRD, BOTH, repairable=True),
    ),
    *(
        fault(
            f"a stale caBundle, and {name}", build, error("extension-ca-bundle", WEBHOOK, BOTH, repairable=repairable)
        )
        for name, (build, repairable) in {
            "the pod mounts no Secret": (lambda: hooked(bundle=OLD_CA, mounts=False), False),
            "the Secret has no ca.crt": (lambda: hooked(bundle=OLD_CA, ca=None), False),
            "the Secret's ca.crt is stale too": (lambda: hooked(bundle=OLD_CA, ca=OLD_CA), False),
            "the root ends tls.crt": (lambda: hooked(with_chain(server_pair(), HOOK_CA), bundle=OLD_CA, ca=None), True),
            "Helm owns it": (lambda: backed().then(webhook, client_config(OLD_CA), metadata=HELM), True),
            "cert-manager injects it": (
                lambda: backed().then(webhook, client_config(OLD_CA), metadata=INJECTED),
                False,
            ),
            "an old workload still needs it": (
                lambda: hooked(bundle=OLD_CA).then(pod, server_pair(by=OLD_CA), "old", ca=OLD_CA).then(service),
                True,
            ),
        }.items()
    ),
    fault(
        "the caBundle's CA has expired",
        lambda: hooked(server_pair(by=EXPIRED_CA), bundle=EXPIRED_CA, ca=EXPIRED_CA),
        error("extension-ca-bundle", WEBHOOK, BOTH),
    ),
    fault(
        "the pod does not send its intermediate",
        lambda: hooked(server_pair(by=INTERMEDIATE)),
        error("extension-ca-bundle", WEBHOOK, BOTH),
    ),
    healthy(
        "the pod sends its intermediate",
        lambda: hooked(with_chain(server_pair(by=INTERMEDIATE), INTERMEDIATE)),
        "extension-ca-bundle",
    ),
    healthy(
        "a self-signed certificate is in the caBundle, after another CA",
        lambda: hooked(server_pair(by=None), bundle=OLD_CA.certificate + server_pair(by=None).certificate),
        "extension-ca-bundle",
    ),
    healthy(
        "a key is pasted into the caBundle",
        lambda: hooked(bundle=HOOK_CA.certificate + HOOK_CA.key),
        "extension-ca-bundle",
    ),
    healthy(
        "a URL with a public certificate and no caBundle",
        lambda: at_url(serving(server_pair(EXTERNAL_NAME, PUBLIC_CA)), bundle=None),
        "extension-ca-bundle",
    ),
]

AGGREGATED_APIS = [
    *(
        fault(
            f"an APIService is Available, and its call gets {status}",
            lambda status=status: backed().then(api_service).fail(DISCOVERY, status),
            error("apiservice-unavailable", API_SERVICE),
        )
        for status in (404, 500, 503)
    ),
    fault(
        "an APIService is not Available, for no cause that shows",
        lambda: backed().then(api_service, unavailable="failing or missing response"),
        error("apiservice-unavailable", API_SERVICE),
    ),
    fault(
        "an APIService is not Available, as its pod does not listen",
        lambda: backed(REFUSED).then(api_service, unavailable="failing or missing response"),
        error("extension-port", SERVICE, BOTH),
        resembles=["apiservice-unavailable"],
    ),
    healthy(
        "an APIService has recovered, and its condition is behind",
        lambda: (
            backed().then(api_service, unavailable="failing or missing response").then(lambda c: c.failures.clear())
        ),
        "apiservice-unavailable",
    ),
    fault(
        "an aggregated API's discovery is forbidden",
        lambda: backed().then(api_service).fail(DISCOVERY, 403),
        unknown("api-forbidden", f"get {DISCOVERY}"),
        resembles=["apiservice-unavailable"],
    ),
]

THROUGH_THE_API = [
    healthy("a port-forward shows a good certificate", lambda: hooked().api_only(), "extension-unchecked"),
    healthy("a URL is left out", lambda: at_url(REFUSED).api_only(), "extension-port"),
    fault(
        "a port-forward shows an expired certificate",
        lambda: hooked(EXPIRED).api_only(),
        error("extension-certificate", SERVICE),
    ),
    fault(
        "a port-forward is refused at a port that the pod declares",
        lambda: hooked(REFUSED).api_only(),
        unknown("extension-unchecked", SERVICE),
        resembles=["extension-port"],
    ),
    fault(
        "a port-forward is refused at a port that the pod does not declare",
        lambda: hooked().then(service, target=8443).api_only(),
        error("extension-port", SERVICE),
    ),
    fault(
        "a port-forward fails",
        lambda: hooked().api_only().answer("forwarded_probe", {"error": "no kubelet answers", "status": 500}),
        unknown("extension-unchecked", SERVICE),
    ),
    fault(
        "a port-forward is forbidden",
        lambda: hooked().api_only().answer("forwarded_probe", {"error": "forbidden", "status": 403}),
        unknown("api-forbidden", "get and create pods/portforward"),
        resembles=["extension-unchecked"],
    ),
    fault(
        "no caBundle, and the API server's system CAs are not known",
        lambda: hooked(bundle=None).api_only(),
        unknown("extension-unchecked", SERVICE),
    ),
    fault(
        "the Service cannot be read",
        lambda: hooked().fail("/api/v1/namespaces/apps/services/hook", 500),
        unknown("object-unreadable", "/api/v1/namespaces/apps/services/hook"),
        resembles=["extension-service"],
    ),
]

ROWS = [
    *SERVICES,
    *SELECTORS,
    *CONNECTIONS,
    *PROXIES,
    *CERTIFICATES,
    *STALE_CERTIFICATES,
    *BUNDLES,
    *AGGREGATED_APIS,
    *THROUGH_THE_API,
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


@pytest.mark.parametrize("hosts", [BOTH, ""], ids=["with nodes", "through the API"])
def test_a_stale_bundle_on_a_kops_cluster_is_repairable_without_a_rolling_update(hosts):
    cluster = kops(workers=0).then(pod).then(service).then(webhook, client_config(OLD_CA))
    report = (cluster if hosts else cluster.api_only()).verify()
    check(report, error("extension-ca-bundle", WEBHOOK, hosts, repairable=True, opt_in=True))
    assert "kops" not in report["findings"][0]["fix"]


def extension_coverage(report):
    return next(kind for kind in report["coverage"] if kind["kind"] == "extensions")


def test_a_port_forward_is_not_the_api_servers_path():
    report = hooked().api_only().verify()
    assert [path["status"] for path in report["paths"] if path["kind"] == "extensions"] == ["unchecked"]
    assert extension_coverage(report)["status"] == "not-examined"


def test_a_cluster_without_extensions_says_so():
    assert extension_coverage(bare().verify())["reasons"] == ["The cluster has none."]


def test_a_missing_service_is_one_cause_for_all_that_call_it():
    report = bare().then(webhook).then(api_service).verify()
    assert [len(cause["findings"]) for cause in report["causes"]] == [2]


def test_a_cluster_ip_that_fails_follows_from_a_kube_proxy_only_if_that_is_cut_off():
    for server, consequences in ((CLOSED, [1]), (CP1, [0, 0])):
        cluster = hooked().serve(f"{CLUSTER_IP}:443", REFUSED, on="cp1").point_configmap("kube-proxy", server)
        assert [len(cause["consequences"]) for cause in cluster.verify()["causes"]] == consequences
