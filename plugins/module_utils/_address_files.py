"""Where a node's files and processes hold an address that some node has left. None of their text leaves the node."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator, Mapping, TypedDict

from ._addresses import addresses_in
from ._errors import ApiwireError
from ._etcd_settings import find_instances
from ._files import digest, read_text
from ._kubelet_files import kubelet_files
from ._layout import KUBEADM_FILES, Layout
from ._processes import Process
from ._scan import flags

# What a file is for.
HOSTS, KUBEADM, KUBECONFIG, KUBELET = "hosts", "kubeadm", "kubeconfig", "kubelet"
API_SERVER, COMPONENT, ETCD = "apiserver", "component", "etcd"

_CLIENTS = ("kubelet", "controller-manager", "scheduler", "admin", "super-admin", "bootstrap-kubelet")
_COMPONENTS = ("kube-controller-manager.", "kube-scheduler.")


class MovesRequest(TypedDict):
    # The new address for each old one.
    moves: dict[str, str]


class AddressFile(TypedDict):
    kind: str
    digest: str
    # The old addresses in it.
    holds: list[str]


class AddressFiles(TypedDict):
    files: dict[str, AddressFile]
    # The processes that still run on an old address, whatever their files say now.
    outdated: list[str]


def _candidates(layout: Layout) -> Iterator[tuple[str, str]]:
    yield layout.under_root("/etc/hosts"), HOSTS
    kubeadm = [os.path.join(layout.directory, name) for name in KUBEADM_FILES]
    yield from ((path, KUBEADM) for path in (*kubeadm, *layout.options.get("kubeadm_files", [])))
    yield from ((path, KUBELET) for path in kubelet_files(layout))
    yield from ((layout.kubeconfigs[client], KUBECONFIG) for client in _CLIENTS if client in layout.kubeconfigs)
    for path in layout.manifests:
        if os.path.basename(path).startswith(_COMPONENTS):
            yield path, COMPONENT
        with contextlib.suppress(OSError, ApiwireError):
            if "etcd-servers" in flags(read_text(path)):
                yield path, API_SERVER
    yield from ((instance.source, ETCD) for instance in find_instances(layout) if instance.source)


def _texts(layout: Layout) -> dict[str, tuple[str, str]]:
    """By path, each file's kind and text. One that has two paths is listed once."""
    by_real_path: dict[str, tuple[str, str]] = {}
    for path, kind in _candidates(layout):
        if os.path.isfile(path):
            by_real_path.setdefault(os.path.realpath(path), (path, kind))
    return {path: (kind, read_text(path)) for path, kind in by_real_path.values()}


def _loaded(layout: Layout, process: Process) -> str:
    """Its settings as text. etcd reads --initial-cluster only when its data directory is empty."""
    settings = process.flags
    for instance in find_instances(layout) if process.name == "etcd" else ():
        if instance.process and instance.process.pid == process.pid:
            settings = instance.settings
    return " ".join(f"{name}={value}" for name, value in settings.items() if name != "initial-cluster")


def outdated(layout: Layout, name: str, moves: Mapping[str, str]) -> list[Process]:
    """The processes of that name that have an old address, or are older than a file of theirs that has a new one."""
    paths = [layout.kubeconfigs[name]] if name in _CLIENTS and name in layout.kubeconfigs else []
    if name == "kubelet":
        paths += kubelet_files(layout)
    new = set(moves.values())
    written = [os.stat(path).st_ctime for path in paths if addresses_in(read_text(path), new)]
    return [
        process
        for process in layout.running(name)
        if addresses_in(_loaded(layout, process), moves) or process.started < max(written, default=0)
    ]


def find_addresses(layout: Layout, spec: MovesRequest) -> AddressFiles:
    moves, files = spec["moves"], {}
    for path, (kind, text) in _texts(layout).items():
        if holds := addresses_in(text, moves):
            files[path] = AddressFile(kind=kind, digest=digest(text), holds=holds)
    names = ("etcd", "apiserver", "controller-manager", "scheduler", "kubelet")
    return {"files": files, "outdated": [name for name in names if outdated(layout, name, moves)]}
