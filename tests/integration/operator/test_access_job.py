"""What `access` and `verify` report about external access."""

import os
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import ApiwireError
from direct import job
from lab.workstation import embedded

NO_NODES = {"all": {}}


def run(operator, name="access", *, check=False, inventory=NO_NODES, **variables):
    named = {f"apiwire_{key}": value for key, value in {"timeout": 20, **variables}.items()}
    return job(operator.lab, name, named, check=check, inventory=inventory)


def rules(result):
    return [(finding["rule"], finding["severity"]) for finding in result.findings()]


def test_each_fault_is_one_finding(operator):
    unverified = {"certificate_authority_data": None, "insecure_skip_tls_verify": True}
    for settings, expected in [
        ({}, []),
        ({"server": None}, [("operator-kubeconfig", "error")]),
        ({"tls_server_name": "wrong.example.test"}, [("operator-connection", "error")]),
        ({"user": operator.user(seconds=-9)}, [("operator-credential", "error")]),
        ({"user": operator.user(seconds=600)}, [("operator-credential-expiry", "warning")]),
        ({"user": operator.plugin({}, interactiveMode="Always")}, [("operator-credential", "unknown")]),
        (unverified, [("operator-unverified", "warning")]),
    ]:
        result = run(operator, kubeconfig=operator.kubeconfig(**settings))
        assert rules(result) == expected, result.output
        assert result.report["passed"] == all(severity == "warning" for _, severity in expected)
    assert rules(run(operator)) == [("operator-kubeconfig", "error")]


def test_an_endpoint_that_was_left_is_reported_and_repaired_once_it_closes(operator):
    lab = operator.lab
    port = lab.open_port()
    old = f"{lab.lb_host}:{port}"
    kubeconfig = Path(operator.kubeconfig(server=f"https://{old}"))
    before, given = kubeconfig.read_text(), {"kubeconfig": str(kubeconfig), "inventory": lab.inventory()}
    result = run(operator, **given, access_mend=True)
    assert (rules(result), result.changed) == ([("operator-stale-endpoint", "warning")], 0)
    assert rules(run(operator, **given, external_endpoints=[old])) == []

    lab.close_port(port)
    assert operator.whoami(str(kubeconfig)) is None
    result = run(operator, **given)
    assert [(one["found"], one["expected"]) for one in result.findings()] == [
        (f"https://{old}", f"https://{lab.endpoint}")
    ]
    assert result.rc and result.report["next"].endswith("-e apiwire_access_mend=true")
    refused = run(operator, kubeconfig=str(kubeconfig), access_mend=True)
    assert refused.rc and refused.report["error"].startswith("Nothing was changed. No route works")
    planned = run(operator, **given, access_mend=True, check=True)
    assert planned.rc == 0
    assert (kubeconfig.read_text(), os.listdir(operator.home)) == (before, ["config"])

    done = run(operator, **given, access_mend=True)
    assert (done.rc, done.changed, done.findings()) == (0, 1, [])
    assert done.report["changes"] == [{**change, "status": "done"} for change in planned.report["changes"]]
    assert kubeconfig.read_text() == before.replace(old, lab.endpoint)
    assert operator.whoami(str(kubeconfig))
    assert Path(done.report["rollback"].split()[1]).read_text() == before


def test_check_mode_exports_nothing(operator):
    path = operator.home / "new/config"
    result = run(operator, kubeconfig=operator.kubeconfig(), access_export=str(path), check=True)
    assert (result.rc, path.parent.exists()) == (0, False)
    assert result.report["changes"][0]["after"] == f"https://{operator.lab.endpoint}"


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"access_from": "cp1"}, "needs apiwire_access_export"),
        ({"access_from": "cp9", "access_export": "x"}, "no node of this play"),
        ({"access_mend": True, "access_export": "x"}, "cannot go with"),
        ({"access_address": "a b"}, "apiwire_access_address"),
        ({"access_proxy_url": "ftp://proxy"}, "apiwire_access_proxy_url"),
    ],
)
def test_bad_variables_are_refused(operator, variables, cause):
    with pytest.raises(ApiwireError, match=cause):
        run(operator, **variables)


def test_external_addresses_are_probed_from_the_controller(operator, http_proxy):
    lab = operator.lab
    good, closed = (f"{lab.lb_host}:{port}" for port in (lab.open_port(), lab.reserve_port()))
    etcd = (
        lab.path("cp1", "/etc/kubernetes/manifests/etcd.yaml").read_text().split("client-urls=https://")[1].split()[0]
    )
    foreign = f"{lab.lb_host}:{lab.open_port(backends=[etcd])}"
    # The default kubeconfig lends its proxy only to its own cluster.
    other_ca = embedded(lab.path("cp1", "/etc/kubernetes/pki/front-proxy-ca.crt").read_text())
    for trust, is_proxied in [({}, True), ({"certificate_authority_data": other_ca}, False)]:
        operator.save(".kube/config", Path(operator.kubeconfig(proxy_url=http_proxy.url(), **trust)).read_text())
        tunnels = http_proxy.tunnels()
        result = run(operator, "verify", inventory=lab.inventory(), external_endpoints=[good, closed, foreign])
        assert (http_proxy.tunnels() > tunnels) == is_proxied
        found = {
            one["subject"]: (one["rule"], one["severity"]) for one in result.findings() if "external" in one["rule"]
        }
        assert found == {
            closed: ("external-endpoint-unreachable", "warning"),
            foreign: ("external-endpoint-certificate", "error"),
        }
        assert [path["client"] for path in result.report["paths"] if good in path["server"]] == ["outside"]

    unnamed = f"{lab.other_lb_host}:{lab.lb_port}"
    result = run(operator, "verify", kubeconfig=operator.kubeconfig(), external_endpoints=[unnamed, lab.endpoint])
    assert [one["subject"] for one in result.findings("external-endpoint-certificate")] == [unnamed]
    assert [one["subject"] for one in result.findings("external-endpoint-in-use")] == [lab.endpoint]
