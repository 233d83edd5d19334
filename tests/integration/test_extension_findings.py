"""One cluster with every kind of fault and its healthy look-alike, each in its own namespace, and one `verify`."""

import base64
import json
import re

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID
from direct import job
from lab.extensions import objects
from lab.extensions.access import PATIENT, api_alone
from lab.extensions.network import NO_ROUTE, pod_network
from lab.extensions.objects import issue

pytestmark = pytest.mark.xdist_group("extension-findings")
CA, OTHER_CA = issue("Lab CA", ca=True), issue("Other CA", ca=True)
APP = {"app": "hook"}
# By name: how to build it, what a real call fails with, and the findings as (rule, severity, words of the cause).
CASES = {}


def case(symptom, *expected):
    def register(build):
        CASES[build.__name__.replace("_", "-")] = build, symptom, expected

    return register


class Site:
    def __init__(self, network, name):
        self.network, self.name, self.host = network, name, f"hook.{name}.svc"
        self.routes, self.calls = [], []
        self.usual = {}

    def pod(self, issued=..., workload="hook", labels=APP, **more):
        # A workload's pods share one certificate. A second, issued a moment later, would make the first stale.
        usual = self.usual.setdefault(workload, issue(self.host, CA))
        self.network.pod(self.name, workload, labels, usual if issued is ... else issued, **more)
        return self

    def service(self, ready=1, selector=APP, **more):
        service = self.network.create(objects.service(self.name, "hook", selector, **more))
        self.routes += [(service, ready)] * bool(ready)
        return self

    def config(self, bundle=CA.pem, port=443):
        return objects.client_config(self.name, "hook", bundle, port)

    def webhook(self, bundle=CA.pem, port=443, config=None, **more):
        self.network.create(objects.webhook(self.name, config or self.config(bundle, port), **more))
        self.calls.append(lambda: self.network.admission_failure(self.name))

    def api(self, bundle=CA.pem, **more):
        self.network.create(objects.api_service(f"{self.name}.lab.test", self.config(bundle), **more))
        self.calls.append(lambda: self.network.failure("GET", f"/apis/{self.name}.lab.test/v1"))

    def url(self, issued, path=""):
        port = self.network.lab.reserve_port()
        self.network.serve(("127.0.0.1", port), issued)
        self.host = f"localhost:{port}"
        self.webhook(config={"url": f"https://{self.host}{path}", "caBundle": objects.encoded(CA.pem)})


@case(None)
def healthy(site):
    site.pod().pod().service(2, target="webhook").webhook(kind="Mutating")
    site.api()
    site.network.create(objects.crd("healthy.test", site.config()))


@case(None)
def rolling_update(site):
    site.pod().pod(revision="b2").pod(None, revision="b2", ready=False).service(2).webhook()


@case(None)
def canary(site):
    site.pod(labels={**APP, "track": "stable"}).pod(workload="canary", labels={**APP, "track": "canary"})
    site.service(2).webhook()


@case(None)
def intermediate(site):
    site.pod(issue(site.host, issue("Between", CA, ca=True))).service().webhook()


@case(None)
def self_signed(site):
    own = issue(site.host)
    site.pod(own).service().webhook(OTHER_CA.pem + own.pem)


@case(None)
def short_lived(site):
    site.pod(issue(site.host, CA, days=(-0.5, 0.5))).service().webhook()


@case(None)
def unverified_api(site):
    site.pod(issue("localhost")).service().api(None, insecureSkipTLSVerify=True)


@case(None)
def neighbour_without_the_port(site):
    site.pod().service(target="webhook").webhook()
    spec = {"containers": [{"name": "main", "image": "none"}]}
    site.network.create(objects.made("v1", "Pod", "neighbour", site.name, {"labels": APP}, spec=spec))


@case(None)
def key_among_certificates(site):
    own = issue(site.host, CA)
    site.pod(own, secret={"tls.crt": own.pem + own.key_pem, "password": "hunter2"}).service().webhook(
        CA.pem + CA.key_pem
    )


@case(None)
def healthy_url(site):
    site.url(issue("localhost", CA), "/T0KEN-IN-THE-PATH")


def external_name(site, issued):
    port = site.network.lab.reserve_port()
    site.network.serve(("127.0.0.1", port), issued)
    spec = {"type": "ExternalName", "externalName": "localhost"}
    site.network.create(objects.made("v1", "Service", "hook", site.name, spec=spec))
    site.webhook(port=port)


@case(None)
def healthy_external_name(site):
    external_name(site, issue(site.host, CA))


@case("valid for localhost", ("extension-certificate", "error", "is valid for localhost, not hook"))
def certificate_for_the_external_name(site):
    external_name(site, issue("localhost", CA))


@case("parent certificate cannot sign", ("extension-ca-bundle", "error", "is not marked as a CA"))
def issuer_that_is_no_ca(site):
    issuer = issue("Unmarked CA", sans=False)
    site.pod(issue(site.host, issuer)).service().webhook(issuer.pem)


@case("not localhost", ("extension-certificate", "error", "is valid for elsewhere.test, not localhost"))
def wrong_url(site):
    site.url(issue("elsewhere.test", CA))


@case(
    "not found", ("extension-service", "error", "does not exist.*failurePolicy Fail, so it blocks CREATE of configmaps")
)
def no_service(site):
    site.webhook()


@case(None, ("extension-service", "error", "failurePolicy Ignore, so CREATE of configmaps goes through without it"))
def fails_open(site):
    site.webhook(failurePolicy="Ignore")


@case(None, ("extension-service", "warning", "has one version"))
def never_converted(site):
    site.network.create(objects.crd("never-converted.test", site.config(), ["v1"]))


@case("HTTP 503", ("apiservice-orphaned", "error", "blocks orphan.lab.test/v1, and with it discovery"))
def orphan(site):
    site.api()


@case("refused", ("extension-service", "error", "selector app=hook matches no pod"))
def no_pod(site):
    site.service(0).webhook()


@case("refused", ("extension-service", "error", "None of its pods is ready"))
def not_ready(site):
    site.pod(ready=False).service(0).webhook()


@case("no service port 8443", ("extension-service", "error", "called on port 8443"))
def wrong_port(site):
    site.pod().service().webhook(port=8443)


@case("refused", ("extension-service", "error", "targetPort is tls, but no pod"))
def wrong_port_name(site):
    site.pod().service(0, target="tls").webhook()


@case("failed calling", ("extension-port", "error", "Nothing listens on port 8443.*declare 9443"))
def wrong_target_port(site):
    site.pod().service(target=8443).webhook()


@case("failed calling", ("extension-port", "error", "does not speak TLS"))
def plain_http(site):
    site.pod(None).service().webhook()


@case('ClusterIP "None"', ("extension-service", "error", "headless"))
def headless(site):
    site.pod().service(0, clusterIP="None").webhook()


@case("failed calling", ("extension-route", "error", f"cannot reach hook-a1-.* at {NO_ROUTE}:9443: there is no route"))
def no_route(site):
    site.pod(address=NO_ROUTE).service().webhook()


@case("refused", ("extension-route", "error", "Its pods answer these nodes, but its cluster IP"))
def no_kube_proxy(site):
    site.pod().service(0).webhook()


@case("valid for other.svc", ("extension-selector", "error", "pods of Deployment other, which serve.*1 of 2"))
def shared_label(site):
    site.pod(labels={"tier": "manager", **APP})
    site.pod(issue("other.svc", OTHER_CA), "other", {"tier": "manager", "app": "other"})
    site.service(2, {"tier": "manager"}).webhook()


@case(None, ("extension-selector", "warning", "several applications: one, two"))
def shared_certificate(site):
    for name in ("one", "two"):
        site.pod(workload=name, labels={**APP, "app.kubernetes.io/name": name})
    site.service(2).webhook()


@case(
    "valid for other.svc", ("extension-certificate", "error", "certificate of canary-a1-[0-9]+ is valid for other.svc")
)
def broken_canary(site):
    site.pod().pod().pod(issue("other.svc", CA), "canary", {**APP, "version": "v2"}).service(3).webhook()


@case("legacy Common Name", ("extension-certificate", "error", "no subject alternative name"))
def common_name_only(site):
    site.pod(issue(site.host, CA, sans=False)).service().webhook()


@case("incompatible key usage", ("extension-certificate", "error", "lacks serverAuth"))
def client_certificate(site):
    site.pod(issue(site.host, CA, usage=ExtendedKeyUsageOID.CLIENT_AUTH)).service().webhook()


@case("expired", ("extension-certificate", "error", "expired on"))
def expired(site):
    site.pod(issue(site.host, issue("Between", CA, ca=True), days=(-9, -1))).service().webhook()


@case(None, ("extension-certificate", "warning", "expires on"))
def expiring(site):
    site.pod(issue(site.host, CA, days=(-360, 5))).service().webhook()


@case("unknown authority", ("extension-ca-bundle", "error", r"No CA in the caBundle \(Other CA\) signed"))
def wrong_ca(site):
    site.pod().service().webhook(OTHER_CA.pem)


@case("unknown authority", ("extension-ca-bundle", "error", r"No CA in the caBundle \(Lab CA\) signed"))
def ca_of_the_same_name(site):
    site.pod().service().webhook(issue("Lab CA", ca=True).pem)


@case("expired", ("extension-ca-bundle", "error", "CA Old CA has expired"))
def expired_ca(site):
    old = issue("Old CA", ca=True, days=(-9, -1))
    site.pod(issue(site.host, old)).service().webhook(old.pem)


@case("unknown authority", ("extension-ca-bundle", "error", "There is no caBundle"))
def no_bundle(site):
    site.pod().service().webhook(None)


@case("unable to load root", ("extension-ca-bundle", "error", "holds no certificate"))
def placeholder_bundle(site):
    site.pod().service().webhook("\n")


@case("unknown authority", ("extension-ca-bundle", "error", "APIService/v1.available-but-untrusted.lab.test blocks"))
def available_but_untrusted(site):
    site.pod().service().api(OTHER_CA.pem)


@case("expired", ("extension-stale-certificate", "error", "was renewed.*It expired on"))
def stale_and_expired(site):
    site.pod(issue(site.host, CA, days=(-9, -1)), mounts=issue(site.host, CA)).service().webhook()


@case(None, ("extension-stale-certificate", "warning", "It works until"))
def stale_but_valid(site):
    site.pod(issue(site.host, CA, days=(-60, 30)), mounts=issue(site.host, CA)).service().webhook()


@case(
    None,
    ("extension-ca-bundle", "error", "which the pods serve from their next restart"),
    ("extension-stale-certificate", "warning", "It works until"),
)
def broken_at_restart(site):
    site.pod(issue(site.host, CA, days=(-60, 30)), mounts=issue(site.host, OTHER_CA)).service().webhook()


@pytest.fixture(scope="module")
def network():
    with pod_network() as running:
        yield running


@pytest.fixture(scope="module")
def sites(network):
    built = {name: Site(network, name) for name in CASES}
    for name, (build, _, _) in CASES.items():
        build(built[name])
    for site in built.values():
        for route in site.routes:
            network.route(*route)
    for name in ("healthy", "unverified-api", "available-but-untrusted"):
        for api in network.apis:
            path = f"/apis/apiregistration.k8s.io/v1/apiservices/v1.{name}.lab.test"
            network.lab.wait_for(name, lambda api=api, path=path: '"True"' in json.dumps(api.request("GET", path)), 120)
    return built


@pytest.fixture(scope="module")
def verified(network, sites):
    return job(network.lab, "verify", PATIENT)


def about(run, site):
    named = re.compile(rf"[/.]{site.name}(/|$|\.lab\.test)|{site.host}")
    return [finding for finding in run.findings() if named.search(finding["subject"])]


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_agrees_with_real_calls(sites, verified, name):
    _, symptom, expected = CASES[name]
    # Backends take turns, and no case has more than three.
    failures = [failure for call in sites[name].calls for _ in range(3) if (failure := call())]
    assert symptom in "".join(failures) if symptom else not failures, failures
    found = about(verified, sites[name])
    assert [(one["rule"], one["severity"]) for one in found] == [one[:2] for one in expected], found
    for finding, (_, _, words) in zip(found, expected, strict=True):
        assert re.search(words, finding["cause"])


def test_nothing_else_is_found_and_each_path_is_listed(sites, verified):
    ours = [one for one in verified.findings() if one["rule"].startswith(("ext", "api", "front", "rule", "object"))]
    assert len(ours) == sum(len(expected) for _, _, expected in CASES.values()), verified.output
    paths = {(one["server"], one["host"]): one for one in verified.report["paths"] if one["client"] == "apiserver"}
    for host in ("cp1", "cp2"):
        healthy = paths["https://hook.healthy.svc:443", host]
        assert (healthy["status"], len(healthy["backends"])) == ("ok", 2)
        assert paths["https://hook.no-route.svc:443", host]["status"] == "route"


def test_no_key_or_token_is_kept(verified):
    kept = "".join(file.read_text() for file in verified.report_dir.parent.rglob("*") if file.is_file())
    assert CA.pem.splitlines()[1] in kept
    decoded = "".join(
        base64.b64decode(word[: len(word) // 4 * 4]).decode("latin-1") for word in re.findall(r"LS0t[\w+/]+", kept)
    )
    for secret in ("PRIVATE KEY", "tls.key", "hunter2", objects.encoded("hunter2"), "T0KEN"):
        assert secret not in kept + decoded


def test_the_api_alone_shows_what_it_can_and_passes_nothing_else(network, sites):
    """This lab has no kubelet, so every port-forward fails."""
    run = job(network.lab, "verify", **api_alone(network.lab, least=True))
    assert not run.findings("api-forbidden"), run.output
    for name in ("no-service", "orphan", "no-pod", "not-ready", "wrong-port", "wrong-port-name", "never-converted"):
        assert [(one["rule"], one["severity"]) for one in about(run, sites[name])] == [CASES[name][2][0][:2]]
    assert [one["rule"] for one in about(run, sites["wrong-ca"])] == ["extension-unchecked"]
    assert "extension-ca-bundle" in [one["rule"] for one in about(run, sites["placeholder-bundle"])]
    (call,) = run.findings("apiservice-unavailable")
    assert call["subject"] == "APIService/v1.available-but-untrusted.lab.test"
    assert "unknown authority" in call["cause"]
    left_out = " ".join(one["subject"] for one in run.report["out_of_scope"])
    assert sites["wrong-url"].host in left_out
    assert "the API server's route" in left_out


def test_a_missing_permission_is_unknown_and_named_once(network, sites):
    arguments = api_alone(network.lab, least=True)
    role = objects.made("rbac.authorization.k8s.io/v1", "ClusterRole", "apiwire-verify-backends")
    rules = [one for one in network.get(role)["rules"] if one["resources"] in (["services"], ["endpointslices"])]
    network.patch(role, {"rules": rules})
    run = job(network.lab, "verify", **arguments)
    subjects = [one["subject"] for one in run.findings("api-forbidden", "unknown")]
    assert sorted(subjects) == ["get and create pods/portforward", "list pods"]
    assert "ok" not in {one["status"] for one in run.report["paths"] if one["kind"] == "extensions"}
