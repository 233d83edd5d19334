"""The plan and its values as filters. Each is documented in the YAML file of its name."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from ansible.errors import AnsibleFilterError

from ..module_utils._errors import ApiwireError
from ..plugin_utils._plan import plan
from ..plugin_utils._plan.hostvars import kubespray_view


def endpoint_plan(
    hostvars: Any,
    groups: Any,
    installer: Any = None,
    kubernetes_version: Any = None,
    installer_version: Any = None,
    overrides: Any = None,
) -> plan.Plan:
    return plan.endpoint_plan(
        kubespray_view(hostvars),
        groups,
        installer=installer,
        kubernetes_version=kubernetes_version,
        installer_version=installer_version,
        overrides=overrides,
    )


def _as_filter(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except ApiwireError as error:
            raise AnsibleFilterError(f"apiwire.k8s.{function.__name__}: {error}") from None

    return call


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "api_servers": _as_filter(plan.api_servers),
            "cert_sans": _as_filter(plan.cert_sans),
            "client_server": _as_filter(plan.client_server),
            "control_plane_endpoint": _as_filter(plan.control_plane_endpoint),
            "endpoint_plan": _as_filter(endpoint_plan),
            "kube_proxy_server": _as_filter(plan.kube_proxy_server),
            "lb_port": _as_filter(plan.lb_port),
            "server_url": _as_filter(plan.server_url),
        }
