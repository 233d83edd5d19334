"""Whether the operator's own kubeconfig works, and will go on working. Only the `access` job takes this reading."""

from __future__ import annotations

from collections.abc import Iterator
from shlex import quote
from typing import cast

from ..._base.address import LOCALHOST, Address, covers, parse_server, split_address
from ..._base.rounds import CONTROLLER
from ..._client.examine import Published
from ..._client.requests import Access, Change
from ..._cluster.cluster import Cluster
from ..finding import ERROR, UNKNOWN, WARNING, Finding, FixStep, OutOfScope, PathStatus, rule

_FIXES = {
    "resolve": "Connect to the network that knows this name, or give another address in apiwire_access_address.",
    "connect": "Check the VPN, the firewall and the load balancer, or give another address in apiwire_access_address.",
    "proxy": "Start the proxy or its tunnel, or give another, or `none`, in apiwire_access_proxy_url.",
    "proxy-login": "Give the proxy's URL, with the right user name and password, in apiwire_access_proxy_url.",
    "tunnel": "The proxy must resolve the server's name, allow its port and have a route to it.",
    "tls": "Check that the server has https:// and the right port, and that the load balancer has a live backend.",
    "certificate": "If the cluster was rebuilt, export its kubeconfig anew. If not, the address leads somewhere else.",
    "dates": "Check this machine's clock. If it is right, `repair` renews the API server's certificate.",
    "name": "Add the address to apiwire_external_endpoints, and `repair` puts it in the certificates.",
    "api": "The route works, and the fault is in the cluster. Run `verify` on its nodes.",
}
_NEW_CREDENTIAL = "On a kubeadm cluster, apiwire_access_export with apiwire_access_from exports a node's admin.conf."


def _access(cluster: Cluster) -> Access:
    return cast(Access, cluster.reading(CONTROLLER, "access") or {})


@rule("operator-kubeconfig", "operator-connection", "operator-credential")
def operator_gets_in(cluster: Cluster) -> Iterator[Finding | PathStatus]:
    if not (access := _access(cluster)):
        return
    step, detail = access["step"], access["detail"].rstrip(".")
    if step == "kubeconfig":
        fix = "Correct the file, or name another with apiwire_kubeconfig and apiwire_context."
        yield Finding("operator-kubeconfig", ERROR, "kubeconfig", f"{detail}.", fix)
        return
    yield PathStatus("operator", None, access["server"], step or "ok")
    if step in _FIXES:
        yield _no_connection(cluster, access, f"It fails at the step `{step}`: {detail}.")
    elif step == "unchecked":
        fix = "Do as it says, or check this user with `kubectl auth whoami`."
        yield Finding("operator-credential", UNKNOWN, access["user_file"], f"The route works, but {detail}.", fix)
    elif step:
        why = f" It ran out at {access['expires']}." if access.get("expired") else ""
        why = " That user has no credential." if access.get("credential") == "none" else why
        cause = f"The route works, but user {access['user_name']!r} fails at the step `{step}`: {detail}.{why}"
        fix = f"Log in again, or get a new credential. {_NEW_CREDENTIAL}"
        yield Finding("operator-credential", ERROR, access["user_file"], cause, fix)


def _no_connection(cluster: Cluster, access: Access, cause: str) -> Finding:
    fix, server = _FIXES[access["step"]], None
    if fields := cast(Change, cluster.reading(CONTROLLER, "mend") or {}).get("fields"):
        new = {field["name"].rpartition(" ")[2]: field["after"] for field in fields}
        if server := new.get("server"):
            cause += f" The same cluster answers at {server}."
        changes = " and ".join(f"{key} to {value or 'nothing'}" for key, value in new.items())
        fix += f" Or repair the file: -e apiwire_access_mend=true sets {changes}."
    return Finding("operator-connection", ERROR, access["cluster_file"], cause, fix, (), server, access["server"])


@rule("operator-credential-expiry", "operator-unverified")
def operator_is_safe(cluster: Cluster) -> Iterator[Finding]:
    access, minutes = _access(cluster), cluster.settings.access_minutes
    if access.get("runs_out") and access["step"] != "authentication":
        yield Finding(
            "operator-credential-expiry",
            WARNING,
            access["user_file"],
            f"The {access['credential']} of user {access['user_name']!r} runs out at {access['expires']}, before "
            f"{minutes} minutes of work would end.",
            f"Get one that lasts longer, or use an exec plugin, which renews it. {_NEW_CREDENTIAL}",
        )
    if access.get("insecure"):
        cause = "insecure-skip-tls-verify lets any server on the way pass for the cluster."
        fix = "Set certificate-authority in its place, and tls-server-name if the certificate lacks this address."
        yield Finding("operator-unverified", WARNING, access["cluster_file"], cause, fix)


@rule("operator-stale-endpoint")
def operator_followed_the_cluster(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    access = _access(cluster)
    if not access or access["step"]:
        return
    if not (published := access["published"]):
        yield OutOfScope("whether the cluster has left this server", "The cluster shows this user no endpoint.")
    elif _was_left(cluster, access, published):
        yield Finding(
            "operator-stale-endpoint",
            WARNING,
            access["cluster_file"],
            f"This server works, but {published['source']} gives another as the cluster's endpoint, and no variable "
            "declares this one. An endpoint that a cluster has left can be closed at any time.",
            "If it is an external address, list it in apiwire_external_endpoints. Otherwise change it, or add a "
            "context for the endpoint with apiwire_access_export, apiwire_access_name and apiwire_access_address.",
            expected=published["endpoint"],
            found=access["address"],
        )


def _export(what: str, **variables: str) -> FixStep:
    words = " ".join(f"K8S_AUTH_{name}={quote(value)}" for name, value in variables.items())
    return FixStep(f"In the shell that runs Ansible, {what}.", f"export {words}")


def _differs(access: Access, how: str, fix: str, *steps: FixStep) -> Finding:
    cause = f"kubernetes.core's tasks use the Python package kubernetes {access['package']['version']}, which {how}."
    return Finding("operator-python-client", WARNING, "kubernetes", cause, fix, steps=steps)


def _package_route(access: Access) -> Iterator[Finding]:
    package, proxy = access["package"], access["proxy"]
    text = "Set K8S_AUTH_PROXY_HEADERS_PROXY_BASIC_AUTH to the proxy's user name and password, joined by a colon."
    login = [FixStep(text)] if access["proxy_login"] and not package["logs_in"] else []
    if package["proxy"] != proxy:
        theirs, ours = (f"through {one}" if one else "directly" for one in (package["proxy"], proxy))
        if proxy:
            # No server's name ends in .invalid, and an empty value would leave NO_PROXY in force.
            step = _export("name the proxy", PROXY=proxy, NO_PROXY=".invalid")
        else:
            step = _export("exempt the server", NO_PROXY=parse_server(access["address"]).host)
        yield _differs(
            access, f"connects {theirs}, where kubectl connects {ours}", "Give them that route.", step, *login
        )
    elif login:
        yield _differs(access, f"drops the login for the proxy {proxy}", "Give it to them apart.", *login)


@rule("operator-python-client")
def package_agrees(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    access = _access(cluster)
    if (package := access.get("package")) is None:
        return
    if not package:
        yield OutOfScope("where kubernetes.core would connect", "The controller's Python lacks the kubernetes package.")
    elif package.get("context", access["context"]) != access["context"]:
        theirs = f"the context {package['context']!r}" if package["context"] else "no context"
        there = f" at {package['server']}" if "server" in package else ""
        how = f"takes {theirs}{there}, where kubectl takes {access['context']!r} at {access['server']}"
        fix = "Name the context. Of several files, it obeys the last current-context, and kubectl the first."
        yield _differs(access, how, fix, _export("name the context", CONTEXT=access["context"]))
    elif "error" in package:
        fix = "Correct that, or give them the file that `kubectl config view --minify --flatten` prints."
        yield _differs(access, f"cannot use this kubeconfig: {package['error'].rstrip('.')}", fix)
    elif package["server"] != access["server"]:
        how = f"connects to {package['server']}, where kubectl connects to {access['server']}"
        yield _differs(access, how, "Name the server.", _export("name the server", HOST=access["server"]))
    else:
        yield from _package_route(access)


def _is_address_of(text: str | None, server: Address) -> bool:
    return bool(text) and split_address(text or "") in ((server.host, server.port), (server.host, None))


def _was_left(cluster: Cluster, access: Access, published: Published) -> bool:
    declared, server = cluster.context.declared, parse_server(access["address"])
    host = split_address(published["endpoint"])[0]
    if any(
        _is_address_of(text, server)
        for text in (published["endpoint"], declared.endpoint, *declared.external_endpoints)
    ):
        return False
    if server.host == host or server.host in cluster.settings.retire_sans:
        return True
    # A node-local endpoint serves no operator, and where the endpoint is one node any other is as good.
    has_no_shared_one = host in LOCALHOST or {host, server.host} <= set(published["hosts"])
    is_deliberate = server.host in LOCALHOST or access["tls_server_name"] or covers(declared.sans, server.host)
    return not (has_no_shared_one or is_deliberate)
