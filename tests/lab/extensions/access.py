"""Runs that have a kubeconfig and no inventory."""

import tempfile
from pathlib import Path

from ..workstation import Operator

RBAC = Path(__file__).parents[3] / "examples/rbac.yaml"
# No fault here is a time-out, so a busy machine must not make one.
PATIENT = {"apiwire_timeout": 60}


def api_alone(lab, least=False, cluster=None, **variables):
    """The arguments of such a run: as an administrator, or with only the rights of the example."""
    operator, user = Operator(lab, Path(tempfile.mkdtemp(prefix="operator-", dir=lab.directory))), None
    if least:
        lab.kubectl("apply", "--validate=false", "-f", "-", input=RBAC.read_text())
        user = {"token": lab.kubectl("create", "token", "-n", "kube-system", "apiwire-verify").strip()}
    kubeconfig = operator.kubeconfig(user, **(cluster or {}))
    own = {"apiwire_kubeconfig": kubeconfig, "apiwire_state_dir": str(operator.home / "state")}
    return {"variables": {**PATIENT, **own, **variables}, "inventory": {"all": {"hosts": {}}}}
