"""The check before a node-local proxy is retired, and the proof after it."""

from __future__ import annotations

from ._errors import StepError
from ._journal import Action
from ._layout import Layout
from ._processes import LISTENING, socket_address, socket_table
from ._survey import connections_to


def loopback_is_unused(layout: Layout, spec: Action) -> None:
    for client in connections_to(layout, {"server": f"https://localhost:{spec['port']}"})["connections"]:
        raise StepError(f"{client['process']} (pid {client['pid']}) is connected to port {spec['port']} of loopback")


def loopback_is_closed(_: Layout, spec: Action) -> None:
    listening = {socket_address(fields[1]) for fields in socket_table().values() if fields[3] == LISTENING}
    if listening & {("127.0.0.1", spec["port"]), ("::1", spec["port"])}:
        raise StepError(f"something still listens on port {spec['port']} of loopback")


PROXY_ACTIONS = {"loopback_is_unused": loopback_is_unused, "loopback_is_closed": loopback_is_closed}
