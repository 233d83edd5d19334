"""Compare what a file says with what it should say. What does not parse equals nothing."""

from __future__ import annotations

from ...module_utils._errors import InputError
from .._address import canonical_host, parse_server, split_address


def same_server(found: str, wanted: str) -> bool:
    try:
        # client-go cannot parse a URL with spaces around it.
        return found == found.strip() and parse_server(found) == parse_server(wanted)
    except InputError:
        return False


def same_endpoint(found: str, wanted: str) -> bool:
    """kubeadm takes no URL here, and gives a missing port a value that depends on the node."""
    try:
        return "/" not in found and found == found.strip() and split_address(found) == split_address(wanted)
    except InputError:
        return False


def host_key(name: str) -> str:
    try:
        return canonical_host(name)
    except InputError:
        return name
