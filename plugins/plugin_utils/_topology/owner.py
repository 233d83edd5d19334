"""What to tell the user of an installer that owns its nodes."""

from __future__ import annotations

import shlex
from typing import Any

# kops publishes this address until a control-plane node has replaced it.
KOPS_PLACEHOLDER = "203.0.113.123"


def bridge(installer: str, owner: dict[str, Any], why: str, works: str | None, proxy: str | None) -> tuple[str, str]:
    """The cause and the fix, when the installer's own address fails. `works` is a URL that does, through `proxy`."""
    if installer != "kops":
        cause = f"Pharos writes this address into the operator's kubeconfig, but from the controller {why}."
        return (
            cause,
            f"Set {owner['dials_setting']} to a name that leads to a master from outside, then run {owner['apply']}.",
        )
    own_name = ", or the load balancer behind it," if owner["asks_cloud"] else ""
    cause = f"kops from 1.31 dials this address{own_name} whatever the kubeconfig says, and from the controller {why}."
    if not works:
        return cause, f"Make it reachable, set {owner['dials_setting']}, or give kops an address with --api-server=URL."
    flag = f"--api-server={shlex.quote(works)}"
    through = f"HTTPS_PROXY={shlex.quote(proxy)} (with its login, if any) and " if proxy else ""
    return cause, (
        f"Give kops validate, update and rolling-update --use-kubeconfig (from kops 1.34), or {through}{flag} (from "
        f"1.33, and late 1.32). Give kops export kubeconfig {flag} too, or it resets the server. For a long rolling "
        "update, add --admin=12h so that its credential lasts."
    )


_REBUILDS = {
    "kops": ("spec.additionalSans", "kops update cluster --yes, then kops rolling-update cluster --force --yes"),
    "pharos": ("api.endpoint", "pharos up"),
}


def owns_nodes(installer: str | None) -> bool:
    return installer in _REBUILDS


def lasting_fix(installer: str, owner: dict[str, Any] | None, about_names: bool) -> str:
    """What to do in place of a patch that the installer would undo. `owner` is None if its file was not given."""
    setting, apply = _REBUILDS[installer]
    names = f"give any missing name in {owner['names_setting'] if owner else setting}, and " * about_names
    return f"{installer} would undo a patch, so repair makes none: {names}run {apply}."
