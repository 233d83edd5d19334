"""What `apiwire_kubeconfig` names: files, kubernetes.core's variables, or the pod that the controller runs in."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote

from ...module_utils._errors import InputError
from .._formats.fields import Field
from .._formats.proxy_variables import parse_proxy
from .config import DEFAULT_FILE, Selection, file_named_by, load, read_named_by
from .credentials import service_account_in

VARIABLES, IN_CLUSTER = "K8S_AUTH", "in-cluster"
_IN_VARIABLES, _IN_POD = "the K8S_AUTH variables", "the controller's pod"
_POD_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
# kubernetes.core reads these under two names, and AWX sets the second.
_ALIASES = {
    "VALIDATE_CERTS": "VERIFY_SSL",
    "CA_CERT": "SSL_CA_CERT",
    "CLIENT_CERT": "CERT_FILE",
    "CLIENT_KEY": "KEY_FILE",
}


def auth_variable(environment: Mapping[str, str], name: str) -> str:
    return environment.get(f"K8S_AUTH_{name}") or environment.get(f"K8S_AUTH_{_ALIASES.get(name, name)}", "")


def ambient_source(environment: Mapping[str, str], has_nodes: bool) -> str | None:
    """What the surroundings offer to a run that names no kubeconfig."""
    if any(auth_variable(environment, name) for name in ("HOST", "API_KEY", "KUBECONFIG", "CONTEXT")):
        return VARIABLES
    # A runner's pod is often in another cluster than the one that its inventory or its kubeconfig is for.
    has_kubeconfig = environment.get("KUBECONFIG") or os.path.exists(os.path.expanduser(DEFAULT_FILE))
    return IN_CLUSTER if _is_in_pod(environment) and not has_nodes and not has_kubeconfig else None


def _is_in_pod(environment: Mapping[str, str]) -> bool:
    return bool(environment.get("KUBERNETES_SERVICE_HOST")) and os.path.exists(_POD_TOKEN)


def select_from(kubeconfig: str | None, context: str | None, environment: Mapping[str, str]) -> Selection:
    if kubeconfig == VARIABLES:
        return _from_variables(context, environment)
    if kubeconfig != IN_CLUSTER:
        return load(kubeconfig, environment).select(context)
    if context:
        raise InputError(f"a pod's service account has no context named {context!r}, nor any other")
    return _from_pod()


def _without_file(name: str, place: str, cluster: dict[str, str], user: Field) -> Selection:
    return Selection((), name, Field({"cluster": name, "user": name}, place), Field(cluster, place), user)


def _holder(token: str, origin: str) -> str:
    account = service_account_in(token)
    return f"{account}, by {origin}" if account else origin


def _from_pod() -> Selection:
    try:
        from kubernetes import client, config
    except ImportError:
        raise InputError(
            "A pod's service account is loaded by the kubernetes package, which the controller's Python lacks. "
            f"Install it with `{sys.executable} -m pip install kubernetes`"
        ) from None
    loaded = client.Configuration()
    try:
        config.load_incluster_config(loaded, try_refresh_token=False)
    except (config.ConfigException, OSError) as error:
        raise InputError(f"the controller has no pod's service account: {error}") from None
    # By its file, since the kubelet replaces the token before it runs out.
    user = Field({"tokenFile": _POD_TOKEN}, _IN_POD)
    cluster = {"server": loaded.host, "certificate-authority": str(loaded.ssl_ca_cert)}
    identity = _holder(read_named_by(user["tokenFile"]), f"the service account of {_IN_POD}")
    return replace(_without_file(IN_CLUSTER, _IN_POD, cluster, user), identity=identity)


def _path(environment: Mapping[str, str], name: str) -> str:
    path = auth_variable(environment, name)
    return path and os.path.abspath(os.path.expanduser(path))


def _those_set(values: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in values.items() if value}


def _user(environment: Mapping[str, str]) -> dict[str, str]:
    return _those_set(
        {
            "token": auth_variable(environment, "API_KEY").strip(),
            "username": auth_variable(environment, "USERNAME"),
            "password": auth_variable(environment, "PASSWORD"),
            "client-certificate": _path(environment, "CLIENT_CERT"),
            "client-key": _path(environment, "CLIENT_KEY"),
        }
    )


def _proxy_url(environment: Mapping[str, str]) -> str:
    if not (url := auth_variable(environment, "PROXY")):
        return ""
    proxy = parse_proxy(url, "K8S_AUTH_PROXY")
    given = auth_variable(environment, "PROXY_HEADERS_PROXY_BASIC_AUTH")
    login = given.partition(":")[::2] if given else proxy.login
    prefix = f"{':'.join(quote(part, safe='') for part in login)}@" if login else ""
    # A kubeconfig's socks5 leaves names to the proxy already.
    return f"{proxy.scheme.removesuffix('h')}://{prefix}{proxy.address}"


def _cluster(environment: Mapping[str, str]) -> dict[str, object]:
    """The fields of a cluster entry that the variables replace."""
    route = {"server": auth_variable(environment, "HOST"), "proxy-url": _proxy_url(environment)}
    fields: dict[str, object] = {**_those_set(route)}
    verifies, authority = auth_variable(environment, "VALIDATE_CERTS").lower(), _path(environment, "CA_CERT")
    if verifies in ("0", "false", "no"):
        if _user(environment).keys() & {"token", "password"}:
            raise InputError(
                "K8S_AUTH_VERIFY_SSL or K8S_AUTH_VALIDATE_CERTS is false, and a token or password is never sent to a "
                "server that is not verified. Set it to true, with the cluster's CA in K8S_AUTH_SSL_CA_CERT. In AWX, "
                "the credential needs both Verify SSL and its Certificate Authority data"
            )
        fields.update({"insecure-skip-tls-verify": True, "certificate-authority": "", "certificate-authority-data": ""})
    elif verifies or authority:
        fields["insecure-skip-tls-verify"] = False
        if authority:
            fields.update({"certificate-authority": authority, "certificate-authority-data": ""})
    return fields


def _base(context: str | None, environment: Mapping[str, str]) -> Selection:
    """What the variables are laid over, in kubernetes.core's order."""
    kubeconfig, context = auth_variable(environment, "KUBECONFIG"), context or auth_variable(environment, "CONTEXT")
    if auth_variable(environment, "HOST") and _user(environment):
        return _without_file(VARIABLES, _IN_VARIABLES, {}, Field(None, _IN_VARIABLES))
    if not kubeconfig and not context and _is_in_pod(environment):
        return _from_pod()
    return load(kubeconfig, environment).select(context)


def _from_variables(context: str | None, environment: Mapping[str, str]) -> Selection:
    if ambient_source(environment, has_nodes=True) != VARIABLES:
        raise InputError("none of K8S_AUTH_HOST, K8S_AUTH_API_KEY, K8S_AUTH_KUBECONFIG and K8S_AUTH_CONTEXT is set")
    chosen = replace(_base(context, environment), no_proxy=auth_variable(environment, "NO_PROXY"))
    if fields := _cluster(environment):
        authority = chosen.cluster["certificate-authority"]
        kept = {**(chosen.cluster.value or {}), "certificate-authority": authority.raw() and file_named_by(authority)}
        files = () if "server" in fields else chosen.files
        chosen = replace(chosen, files=files, cluster=Field({**kept, **fields}, _IN_VARIABLES))
    if user := _user(environment):
        identity = _holder(user.get("token", ""), f"the credential in {_IN_VARIABLES}")
        chosen = replace(chosen, user=Field(user, _IN_VARIABLES), identity=identity)
    if name := auth_variable(environment, "IMPERSONATE_USER"):
        groups = [group.strip() for group in auth_variable(environment, "IMPERSONATE_GROUPS").split(",")]
        acting = replace(chosen.user, value={**(chosen.user.value or {}), "as": name, "as-groups": groups})
        chosen = replace(chosen, user=acting, identity=f"{name}, impersonated by {chosen.who}")
    return chosen
