"""Bring a full lab's CAs near their end, and judge their renewal from the cluster."""

import json
import os
import signal
from datetime import datetime, timedelta, timezone

import manual
import pki
from lab.system import LabError

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# Says how a request to the `kubernetes` Service ends, with the CA that is mounted at that moment.
ASKS = """
import os, ssl, time, urllib.request
while True:
    try:
        context = ssl.create_default_context(cafile="/var/run/secrets/kubernetes.io/serviceaccount/ca.crt")
        url = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/version"
        print(urllib.request.urlopen(url, timeout=10, context=context).status)
    except OSError as error:
        print(error)
    time.sleep(1)
"""


def pod_says(lab, text):
    def has_said():
        if text not in (said := lab.kubectl("logs", "deployment/asks", "--tail=1")):
            raise LabError(f"it says {said!r}")
        return True

    lab.wait_for(f"the pod to say {text}", has_said, 60, 1)


def as_documented(lab, word):
    """Run the page's one command that ends with this word."""
    (command,) = (command for command in manual.commands("renew-ca.md") if command.endswith(word))
    return manual.play(lab, command)


def rules(run, severity=None):
    return {finding["rule"] for finding in run.findings(severity=severity)}


def given_to_pods(lab):
    """The distinct certificates in every namespace's kube-root-ca.crt."""
    listed = lab.kubectl("get", "configmaps", "-A", "--field-selector=metadata.name=kube-root-ca.crt", "-o", "json")
    return {ca for item in json.loads(listed)["items"] for ca in pki.bundle(item["data"]["ca.crt"])}


def send(lab, programs, number=signal.SIGKILL):
    for pid in [pid for node in lab.control_plane for program in programs for pid in lab.pids(node, program)]:
        os.kill(pid, number)


def publish(lab, authority, programs=("kube-controller-manager",)):
    """Restart these programs, and wait until pods are given the certificate that is in ca.crt."""
    send(lab, programs)
    lease = ["delete", "lease", "-n", "kube-system", "--ignore-not-found", "kube-controller-manager"]
    lab.wait_for("the old leader's Lease to go", lambda: lab.kubectl(*lease) is not None, 180)
    lab.wait_for("kube-root-ca.crt to change", lambda: given_to_pods(lab) == {authority}, 180, 1)


def leave_days(lab, names=pki.AUTHORITIES):
    """Returns the CAs' certificates, which end in five days."""
    short = [pki.redate(lab, name, (-3645, 5)) for name in names]
    publish(lab, short[0])
    lab.wait_until_healthy()
    return short


def processes(lab):
    programs = (*CONTROL_PLANE, "kubelet", "kube-proxy")
    return {(node, program, pid) for node in lab.nodes for program in programs for pid in lab.pids(node, program)}


def check_renewed(lab, olds, names=pki.AUTHORITIES):
    """No file or ConfigMap has an old certificate, and the new ones differ in little but their end."""
    news = [pki.authority(lab, name)[0] for name in names]
    for old, new in zip(olds, news, strict=True):
        assert pki.holders(lab, old) == []
        assert (new.subject, new.public_key(), list(new.extensions)) == (
            old.subject,
            old.public_key(),
            list(old.extensions),
        )
        assert pki.ends(new) > datetime.now(timezone.utc) + timedelta(days=3649)
    assert given_to_pods(lab) == {news[0]}
    assert pki.bundle(lab.configmap("kube-public", "cluster-info")["data"]["kubeconfig"]) == news[:1]
