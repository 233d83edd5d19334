"""The etcd members that this host runs or is set up to run, with their settings by flag name."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TYPE_CHECKING, Iterator, Mapping, NamedTuple

from ._errors import ApiwireError, StepError
from ._files import read_text
from ._processes import Process, environment
from ._scan import flags

if TYPE_CHECKING:
    from ._layout import Layout

# kubespray's, each with the systemd unit that loads it.
ENVIRONMENT_FILES = {"/etc/etcd.env": "etcd", "/etc/etcd-events.env": "etcd-events"}
ASSIGNMENT = re.compile(r"(?m)^[ \t]*(ETCD(?:CTL)?_[A-Z0-9_]+)=(.*?)[ \t\r]*$")


class Instance(NamedTuple):
    """One member's process and files. Its values are not masked."""

    # The manifest or the environment file that sets it up, and its systemd unit if that is the latter.
    source: str | None
    unit: str | None
    written: dict[str, str]
    process: Process | None
    # As running, or else as written.
    settings: dict[str, str]

    @property
    def name(self) -> str:
        return self.settings.get("name", "default")

    @property
    def data_dir(self) -> str:
        return self.settings.get("data-dir", "")

    def urls(self, flag: str) -> list[str]:
        return split_urls(self.settings.get(flag, ""))


def split_urls(value: str, separator: str = ",") -> list[str]:
    return [url.strip() for url in value.split(separator) if url.strip()]


def flag_of(variable: str) -> str:
    """ETCD_DATA_DIR stands for --data-dir."""
    return variable.partition("ETCD_")[2].lower().replace("_", "-")


def _as_flags(variables: Mapping[str, str]) -> dict[str, str]:
    return {flag_of(name): value for name, value in variables.items() if name.startswith("ETCD_")}


def read_environment_file(text: str) -> dict[str, str]:
    return _as_flags({name: value.strip("\"'") for name, value in ASSIGNMENT.findall(text)})


def _written(layout: Layout) -> Iterator[Instance]:
    # The shortest name first, since a backup beside a manifest has a longer one.
    for path in sorted(layout.manifests, key=len):
        with contextlib.suppress(OSError, ApiwireError):
            written = flags(read_text(path))
            if "listen-peer-urls" in written:
                yield Instance(path, None, written, None, written)
    for name, unit in ENVIRONMENT_FILES.items():
        with contextlib.suppress(OSError, ApiwireError):
            written = read_environment_file(read_text(layout.under_root(name)))
            yield Instance(layout.under_root(name), unit, written, None, written)


def _is_in_a_container(process: Process) -> bool:
    try:
        return not os.path.samefile(f"/proc/{process.pid}/root", "/")
    except OSError:
        return True


def find_instances(layout: Layout) -> list[Instance]:
    """As they are at this moment. A member is known by its data directory.

    A container that none of these files sets up is left out. It may be any workload, and its paths are its own.
    """
    instances: dict[str, Instance] = {}
    for instance in _written(layout):
        instances.setdefault(instance.data_dir, instance)
    for process in layout.running("etcd"):
        settings = {**_as_flags(environment(process.pid)), **process.flags}
        data_dir = settings.get("data-dir", "")
        if data_dir in instances:
            instances[data_dir] = instances[data_dir]._replace(process=process, settings=settings)
        elif data_dir and not _is_in_a_container(process):
            instances[data_dir] = Instance(None, None, {}, process, settings)
    return list(instances.values())


def may_use_etcd(layout: Layout) -> bool:
    """False only where there is no sign of a member, or of an API server."""
    is_running = any(process.name == "etcd" for process in layout.processes)
    return is_running or bool(layout.api_server_flags) or any(_written(layout))


def instance_at(layout: Layout, data_dir: str) -> Instance:
    for instance in find_instances(layout):
        if instance.data_dir == data_dir:
            return instance
    raise StepError(f"no etcd on this host has the data directory {data_dir}")
