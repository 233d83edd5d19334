"""The operator's own kubeconfig."""

import pytest
from snapshots.operator import CLUSTER_FILE, USER_FILE, Operator
from snapshots.shapes import CLOSED, CP1, CP2, ENDPOINT, LOOPBACK, OTHER_PORT
from snapshots.table import error, fault, healthy, unknown, warning

NAME = "old.example.test"
OLD = f"{NAME}:6443"


def failing(step, address=ENDPOINT, **fields):
    return Operator(address, step=step, detail="it failed", **fields)


def with_package(**choice):
    agreeing = {"version": "37.0.3", "context": "default", "server": f"https://{ENDPOINT}", "proxy": None}
    return Operator(proxy_login=False, package={**agreeing, "logs_in": False, **choice})


ROWS = [
    healthy("the Python package agrees with kubectl", with_package, "operator-python-client"),
    healthy("the Python package is not installed", lambda: Operator(package={}), "operator-python-client"),
    *(
        fault(
            f"the Python package has another {key}",
            lambda key=key, value=value: with_package(**{key: value}),
            warning("operator-python-client", "kubernetes"),
        )
        for key, value in {
            "context": "prod",
            "server": f"https://{OLD}",
            "proxy": f"http://{OLD}",
            "error": "No",
        }.items()
    ),
    healthy(
        "a kubeconfig that works",
        Operator,
        "operator-kubeconfig",
        "operator-connection",
        "operator-credential",
        "operator-credential-expiry",
        "operator-unverified",
        "operator-stale-endpoint",
    ),
    fault(
        "a kubeconfig that cannot be used", lambda: failing("kubeconfig"), error("operator-kubeconfig", "kubeconfig")
    ),
    *(
        fault(
            f"the route fails at the step {step}",
            lambda step=step: failing(step, route_works=False),
            error("operator-connection", CLUSTER_FILE, found=f"https://{ENDPOINT}", expected=None),
            resembles=["operator-credential", "operator-stale-endpoint"],
        )
        for step in ("resolve", "connect", "proxy", "proxy-login", "tunnel", "tls", "certificate", "dates", "name")
    ),
    fault(
        "the route works, and the API fails",
        lambda: failing("api"),
        error("operator-connection", CLUSTER_FILE),
        resembles=["operator-credential"],
    ),
    fault(
        "the server is closed, and the cluster answers at another",
        lambda: failing("connect", CLOSED, route_works=False).also_at(ENDPOINT),
        error("operator-connection", CLUSTER_FILE, found=f"https://{CLOSED}", expected=f"https://{ENDPOINT}"),
    ),
    healthy(
        "a route through a proxy",
        lambda: Operator(proxy="socks5://127.0.0.1:1080", proxy_source="proxy-url"),
        "operator-connection",
    ),
    *(
        fault(
            name,
            lambda fields=fields: failing("authentication", **fields),
            error("operator-credential", USER_FILE),
            resembles=["operator-connection", "operator-credential-expiry"],
        )
        for name, fields in {
            "the credential is rejected": {},
            "the credential has expired": {"expired": True, "runs_out": True},
            "the user has no credential": {"credential": "none", "expires": None},
        }.items()
    ),
    fault("the credential cannot be tried", lambda: failing("unchecked"), unknown("operator-credential", USER_FILE)),
    fault(
        "the credential expires before the work would end",
        lambda: Operator(runs_out=True),
        warning("operator-credential-expiry", USER_FILE),
        resembles=["operator-credential"],
    ),
    fault("the server is not verified", lambda: Operator(insecure=True), warning("operator-unverified", CLUSTER_FILE)),
    *(
        fault(
            f"the kubeconfig has {name}",
            build,
            warning("operator-stale-endpoint", CLUSTER_FILE, found=address, expected=ENDPOINT),
        )
        for name, (build, address) in {
            "another host than the endpoint": (lambda: Operator(OLD), OLD),
            "another port of the endpoint's host": (lambda: Operator(OTHER_PORT), OTHER_PORT),
            "one API server, past the load balancer": (lambda: Operator(CP1), CP1),
            "a retired SAN": (
                lambda: Operator(OLD, tls_server_name="kubernetes").given(apiwire_retire_sans=[NAME]),
                OLD,
            ),
        }.items()
    ),
    *(
        healthy(f"the kubeconfig has another server, and {name}", build, "operator-stale-endpoint")
        for name, build in {
            "it is declared as external": lambda: Operator(OLD).given(apiwire_external_endpoints=[OLD]),
            "it is the declared endpoint": lambda: Operator(OLD).given(apiwire_endpoint=OLD),
            "it is a declared SAN": lambda: Operator(OLD).given(apiwire_extra_sans=[NAME]),
            "it has a tls-server-name": lambda: Operator(OLD, tls_server_name="kubernetes"),
            "it is a tunnel on loopback": lambda: Operator(LOOPBACK),
            "the endpoint is node-local": lambda: Operator(OLD, LOOPBACK),
            "the endpoint is one API server too": lambda: Operator(CP2, CP1),
            "the cluster shows no endpoint": lambda: Operator(OLD, None),
        }.items()
    ),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
