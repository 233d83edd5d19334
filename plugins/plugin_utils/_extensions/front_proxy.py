"""How the API servers identify themselves to aggregated APIs, and what those are told to accept."""

from __future__ import annotations

import csv
import json
import re
from dataclasses import dataclass

from ...module_utils._mask_rules import MASK
from .._certificates.x509 import Certificate
from .._cluster.cluster import Cluster, derived
from .._cluster.node import Node
from . import asks
from .callers import Caller, callers
from .selection import mixes
from .sightings import sightings
from .vantage import api_server_nodes

SUBJECT = "ConfigMap/kube-system/extension-apiserver-authentication"
NAMES, CA = "requestheader-allowed-names", "requestheader-client-ca-file"
NEEDED_FLAGS = (CA, "requestheader-username-headers", "proxy-client-cert-file", "proxy-client-key-file")
# How Go words the alerts of a server that turns down a client's certificate.
_ALERT = re.compile(r"remote error: tls: (?:bad|unknown|unsupported|expired|revoked)? ?certificate[a-z ]*")
_AS_NOBODY = re.compile(r"system:anonymous|bad status from \S+ 401")


@dataclass(frozen=True)
class FrontProxy:
    node: Node
    missing: list[str]
    chain: tuple[Certificate, ...]
    authority: tuple[Certificate, ...]
    # None if the flag was masked.
    names: list[str] | None

    @property
    def path(self) -> str:
        return self.node.api_server_flags["proxy-client-cert-file"]


def names_in_flag(value: str) -> list[str] | None:
    return None if MASK in value else next(csv.reader([value]), [])


@derived
def front_proxies(cluster: Cluster) -> list[FrontProxy]:
    found = []
    for node in api_server_nodes(cluster):
        flags = node.api_server_flags
        chain, authority = (node.certificates.get(flags.get(flag, ""), ()) for flag in ("proxy-client-cert-file", CA))
        missing = [flag for flag in NEEDED_FLAGS if not flags.get(flag)]
        found.append(FrontProxy(node, missing, chain, authority, names_in_flag(flags.get(NAMES, ""))))
    return found


def published(cluster: Cluster) -> dict[str, str] | None:
    """The ConfigMap's data. None if it could not be read."""
    found = asks.answer(cluster, asks.AUTHENTICATION)
    return (found["object"] or {}).get("data") or {} if "object" in found else None


def names_in_configmap(text: str) -> list[str] | None:
    """None unless it is a JSON list of strings, or empty."""
    try:
        names = (json.loads(text) if text else None) or []
    except (ValueError, RecursionError):
        return None
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else None


def proxy_names(cluster: Cluster) -> list[str]:
    return list(dict.fromkeys(proxy.chain[0].common_name for proxy in front_proxies(cluster) if proxy.chain))


def aggregated(cluster: Cluster) -> list[Caller]:
    return [caller for caller in callers(cluster) if caller.discovery]


@derived
def rejections(cluster: Cluster) -> dict[Caller, str]:
    """The APIServices whose servers turn the front proxy away, each with how that shows."""
    found = {}
    for seen in sightings(cluster):
        if seen.target in mixes(cluster):
            continue  # It may be another workload's pod that refuses.
        alerts = [one.alert for one in seen.all if one.alert and "pair" in one.want.spec]
        for caller in seen.target.callers:
            if caller.discovery:
                call = asks.answer(cluster, asks.discovery(caller.discovery))
                said = f"{call.get('body', '')}\n{caller.unavailable or ''}" if "error" in call else ""
                if match := _ALERT.search(said):
                    found[caller] = match[0].strip()
                elif alerts:
                    found[caller] = "remote error: tls: " + alerts[0].partition("_ALERT_")[2].lower().replace("_", " ")
                elif call.get("status") == 401:
                    # The same credential has just read the APIService, so it is the backend that refuses.
                    found[caller] = "HTTP 401"
                elif _AS_NOBODY.search(said):
                    found[caller] = "it takes the caller for anonymous"
    return found
