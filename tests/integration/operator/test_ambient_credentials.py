"""kubernetes.core's variables and a pod's service account, in place of a kubeconfig."""

import json
import sys

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from direct import job
from lab.base import ansible_playbook
from lab.collection import CHECKOUT
from lab.proxies import PASSWORD, USER
from lab.workstation import document

NO_NODES = {"all": {}}
ACCOUNT = "system:serviceaccount:kube-system:apiwire-verify"
SECRETS = "/var/run/secrets/kubernetes.io/serviceaccount"


def run(operator, name, inventory=NO_NODES, **variables):
    named = {f"apiwire_{key}": value for key, value in {"timeout": 20, **variables}.items()}
    return job(operator.lab, name, named, inventory=inventory)


@pytest.fixture
def token(operator):
    operator.lab.kubectl("apply", "--validate=false", "-f", CHECKOUT / "examples/rbac.yaml")
    return operator.lab.kubectl("create", "token", "apiwire-verify", "-n", "kube-system", "--duration=3h").strip()


@pytest.fixture
def export(monkeypatch):
    def export(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"K8S_AUTH_{name}", value)

    return export


@pytest.fixture
def awx(operator, token, export):
    """What AWX sets for a credential of the type "OpenShift or Kubernetes API Bearer Token"."""
    authority = operator.save("ca.crt", operator.ca)
    export(HOST=f"https://{operator.lab.endpoint}/", API_KEY=token, VERIFY_SSL="True", SSL_CA_CERT=authority)


def test_awxs_credential_reads_by_itself_and_writes_only_when_named(operator, awx, token, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    verified = run(operator, "verify")
    assert verified.rc == 0, verified.output
    assert verified.report["api"]["identity"] == f"{ACCOUNT}, by the credential in the K8S_AUTH variables"
    assert not [path for path in verified.report_dir.iterdir() if token.split(".")[2] in path.read_text()]
    checked = run(operator, "access")
    assert (checked.findings(), checked.report["access"]["user"]) == ([], ACCOUNT)

    for name in ("repair", "migrate", "rollback"):
        with pytest.raises(InputError, match=r"Nothing was changed.* -e apiwire_kubeconfig=K8S_AUTH"):
            run(operator, name)
    assert ACCOUNT in run(operator, "repair", kubeconfig="K8S_AUTH").report["api"]["identity"]
    exported = str(operator.home / "exported")
    assert run(operator, "access", access_export=exported).rc
    assert run(operator, "access", kubeconfig="K8S_AUTH", access_export=exported).rc == 0
    assert operator.whoami(exported)["username"] == ACCOUNT

    assert run(operator, "access", kubeconfig=operator.kubeconfig()).report["access"]["user"] == "alice"
    assert run(operator, "verify", operator.lab.inventory()).report["api"]["via"] == "cp1"

    monkeypatch.setenv("K8S_AUTH_HOST", f"https://{operator.lab.lb_host}:{operator.lab.reserve_port()}")
    assert "no file to repair" in run(operator, "access", kubeconfig="K8S_AUTH", access_mend=True).report["error"]


def test_the_variables_are_laid_over_a_kubeconfig(operator, token, export, http_proxy):
    def seen():
        done = run(operator, "access")
        assert done.rc == 0 and PASSWORD not in json.dumps(done.report), done.output
        return done.report["access"]["user"], done.report["access"]["proxy"]

    operator.save("other/ca.crt", operator.ca)
    relative = operator.cluster(certificate_authority_data=None, certificate_authority="ca.crt")
    content = {**document(relative, operator.user("bob"), "other"), "current-context": "none"}
    export(KUBECONFIG=operator.save("other/config", content), CONTEXT="other")
    assert seen() == ("bob", None)

    tunnels = http_proxy.tunnels()
    export(PROXY=http_proxy.url(password=None), PROXY_HEADERS_PROXY_BASIC_AUTH=f"{USER}:{PASSWORD}")
    assert seen() == ("bob", http_proxy.url(password=None))
    assert http_proxy.tunnels() > tunnels
    export(NO_PROXY=operator.lab.lb_host, IMPERSONATE_USER="carol", IMPERSONATE_GROUPS="one, two")
    assert seen() == ("carol", None)

    certificate, key = operator.pair("dave")
    export(IMPERSONATE_USER="", CERT_FILE=operator.save("crt", certificate), CLIENT_KEY=operator.save("key", key))
    assert seen() == ("dave", None)
    export(CERT_FILE="", CLIENT_KEY="", API_KEY=f"{token}\n")
    assert seen() == (ACCOUNT, None)


def test_bad_variables_are_named(operator, awx, export, monkeypatch):
    def cause(**variables):
        done = run(operator, "verify", **variables)
        assert done.rc
        return " ".join(finding["cause"] for finding in done.findings())

    export(PROXY="ftp://proxy")
    assert "K8S_AUTH_PROXY must be" in cause()
    export(PROXY="", SSL_CA_CERT="/missing.crt")
    assert "K8S_AUTH variables: certificate-authority names /missing.crt" in cause()
    export(VERIFY_SSL="False")
    assert "never sent to a server that is not verified" in cause()
    export(HOST="", API_KEY="")
    assert "none of K8S_AUTH_HOST" in cause(kubeconfig="K8S_AUTH")
    assert "has no pod's service account" in cause(kubeconfig="in-cluster")
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    assert "pip install kubernetes" in cause(kubeconfig="in-cluster")


def test_a_controller_in_a_pod_uses_its_service_account(operator, token):
    lab = operator.lab
    operator.save("secrets/token", token)
    operator.save("secrets/ca.crt", operator.ca)
    mount = f"mount -t tmpfs none /var/run && mkdir -p {SECRETS} && cp {operator.home}/secrets/* {SECRETS}"
    script = f"""#!/bin/sh\nexec unshare -rm sh -c '{mount} && exec "$@"' sh {ansible_playbook()} "$@"\n"""
    service = {"KUBERNETES_SERVICE_HOST": lab.lb_host, "KUBERNETES_SERVICE_PORT": str(lab.lb_port)}
    in_pod = {"inventory": NO_NODES, "executable": operator.save("in-pod", script, 0o755), "env": service}

    verified = lab.playbook("verify", **in_pod)
    assert verified.rc == 0, verified.output
    assert verified.report["api"]["identity"] == f"{ACCOUNT}, by the service account of the controller's pod"
