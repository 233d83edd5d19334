"""Ask the `kubernetes` package, on which kubernetes.core runs, where it would connect with the operator's files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TypedDict

from .._formats.fields import Field
from .._formats.proxy_variables import parse_proxy
from .client import server_in
from .sources import auth_variable


class PackageChoice(TypedDict, total=False):
    """Empty if the package is not installed. With `error`, it has only what was known by then."""

    version: str
    error: str
    context: str
    server: str
    proxy: str | None
    # Whether it gives the proxy a user name and password.
    logs_in: bool


def ask_package(files: Sequence[str], context: str | None, environment: Mapping[str, str]) -> PackageChoice:
    try:
        import kubernetes
    except ImportError:
        return {}
    choice: PackageChoice = {"version": kubernetes.__version__}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _load(choice, files, context, environment)
    except Exception as error:  # It does not check its input, so a file that kubectl takes can raise anything.
        # Its messages can quote a line of the file, or a whole entry.
        is_safe = isinstance(error, ImportError | kubernetes.config.ConfigException) and "{" not in str(error)
        choice["error"] = str(error) if is_safe else type(error).__name__
    return choice


def _load(choice: PackageChoice, files: Sequence[str], context: str | None, environment: Mapping[str, str]) -> None:
    import urllib3
    from kubernetes.client import Configuration, rest
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    merged = KubeConfigMerger(os.pathsep.join(files)).config
    # With a user, it would write the key to a file, run a plugin with no time-out, or spend a refresh token.
    merged.value["users"] = []
    # It would leave a CA in a temporary file too.
    for entry in merged.value["clusters"]:
        for key in ("certificate-authority", "certificate-authority-data"):
            entry.value["cluster"].pop(key, None)
    choice["context"] = str(
        context or auth_variable(environment, "CONTEXT") or merged.safe_get("current-context") or ""
    )
    loaded = Configuration()
    KubeConfigLoader(merged, choice["context"], config_base_path=None).load_and_set(loaded)
    choice["server"] = str(server_in(Field({"server": loaded.host}, "the kubernetes package")))
    # kubernetes.core lays these over what the package has loaded.
    for name in ("proxy", "no_proxy"):
        if value := auth_variable(environment, name.upper()):
            setattr(loaded, name, value)
    # The pool is what decides, and making one opens no connection.
    pool = rest.RESTClientObject(loaded).pool_manager
    proxy = None if type(pool) is urllib3.PoolManager else parse_proxy(loaded.proxy or "", "its proxy")
    choice["proxy"] = str(proxy) if proxy else None
    if isinstance(pool, urllib3.ProxyManager):
        headers = {name.lower() for name in pool.proxy_headers}
        given = auth_variable(environment, "PROXY_HEADERS_PROXY_BASIC_AUTH")
        choice["logs_in"] = "proxy-authorization" in headers or bool(given)
    else:
        choice["logs_in"] = bool(proxy and proxy.login)
