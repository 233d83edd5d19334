"""One node's survey, read."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar, cast

from ...module_utils._errors import InputError
from ...module_utils._survey import RunningProcess, Survey
from .._base.address import Address, canonical_host, parse_port, parse_server
from .._base.x509 import Certificate, read_certificates
from .._formats.kubeadm import KubeadmConfig, read_kubeadm
from .._formats.kubeconfig import Kubeconfig, read_kubeconfig
from .._formats.manifest import Manifest, read_manifest
from .._formats.proxy_config import Listener, read_proxy_config

T = TypeVar("T")
PROXY_PROGRAMS = ("nginx", "haproxy")
_READERS: dict[str, Callable[[str, str], Any]] = {
    "kubeconfig": read_kubeconfig,
    "kubeadm": read_kubeadm,
    "manifest": read_manifest,
    "proxy": read_proxy_config,
}


@lru_cache(maxsize=4096)
def _parse(kind: str, text: str, path: str) -> Any:
    """Cached, since most workers hold the same text."""
    return _READERS[kind](text, path)


@dataclass(frozen=True)
class Client:
    """A kubeconfig on a node."""

    name: str
    path: str
    config: Kubeconfig
    address: Address
    authority: tuple[Certificate, ...]
    # None where it holds a token, or a certificate that cannot be read.
    certificate: Certificate | None


class Node:
    def __init__(self, name: str, readings: dict[str, dict[str, Any]], about: dict[str, Any]) -> None:
        self.name, self.readings = name, readings
        self.survey = cast("Survey", readings["survey"])
        self.files = self.survey["files"]
        self.not_running: list[str] = about.get("not_running", [])
        # By path, why a file or certificate cannot be understood.
        self.unreadable: dict[str, str] = {}
        self.denied: set[str] = set()
        self.manifests: dict[str, Manifest] = self._read("manifest")
        self.kubeadm_files: dict[str, KubeadmConfig] = self._read("kubeadm")
        self.proxy_files: dict[str, list[Listener]] = self._read("proxy")
        self.certificates: dict[str, tuple[Certificate, ...]] = {}
        for path, found in self.survey["certificates"].items():
            if bundle := self._try(path, found, lambda found, path: read_certificates(found["pem"], path)):
                self.certificates[path] = bundle
        self.clients: dict[str, Client] = {}
        for client, path in self.survey["kubeconfigs"].items():
            if read := self._try(path, {**self.files[path], "client": client}, self._client):
                self.clients[client] = read

    def _try(self, path: str, found: Mapping[str, Any], read: Callable[[Mapping[str, Any], str], T]) -> T | None:
        try:
            if "error" not in found:
                return read(found, path)
            if found.get("denied"):
                self.denied.add(path)
            self.unreadable[path] = found["error"] if path in found["error"] else f"{path}: {found['error']}"
        except InputError as error:
            self.unreadable[path] = str(error) if path in str(error) else f"{path}: {error}"
        return None

    def _read(self, kind: str) -> dict[str, Any]:
        parsed = {
            path: self._try(path, found, lambda found, path: _parse(kind, found["text"], path))
            for path, found in self.files.items()
            if found["kind"] == kind
        }
        return {path: value for path, value in parsed.items() if value is not None}

    def _client(self, found: Mapping[str, Any], path: str) -> Client:
        config: Kubeconfig = _parse("kubeconfig", found["text"], path)

        def bundle(pem: str | None, reference: str | None) -> tuple[Certificate, ...]:
            if pem:
                return read_certificates(pem, path)
            return self.certificates.get(os.path.join(os.path.dirname(path), reference), ()) if reference else ()

        own = bundle(config.cert_pem, config.cert_path)
        authority = bundle(config.ca_pem, config.ca_path)
        # Calico puts brackets round any host, and Go accepts them.
        server = re.sub(r"\[([^:\]]+)\]", r"\1", config.server) if found["client"] == "calico" else config.server
        return Client(found["client"], path, config, parse_server(server), authority, own[0] if own else None)

    @property
    def is_control_plane(self) -> bool:
        return bool(self.survey["own_server"]) or "controller-manager" in self.survey["kubeconfigs"]

    @cached_property
    def node_name(self) -> str:
        """The name of its Node object."""
        kubelet = self.clients.get("kubelet")
        if kubelet and kubelet.certificate and kubelet.certificate.common_name.startswith("system:node:"):
            return kubelet.certificate.common_name.removeprefix("system:node:")
        flags = (self.process("kubelet") or {}).get("flags", {})
        return str(flags.get("hostname-override") or self.survey["hostname"]).lower()

    def process(self, name: str) -> RunningProcess | None:
        """The newest process of that name."""
        found = [process for process in self.survey["processes"] if process["name"] == name]
        return max(found, key=lambda process: process["started"], default=None)

    @property
    def node_ips(self) -> list[str]:
        """The kubelet's --node-ip, as running or else as written."""
        if kubelet := self.process("kubelet"):
            return list(filter(None, kubelet["flags"].get("node-ip", "").split(",")))
        return [] if "kubelet" in self.not_running else self.survey.get("node_ips", [])

    @cached_property
    def api_server_manifest(self) -> str | None:
        paths = [path for path, manifest in self.manifests.items() if "etcd-servers" in manifest.flags]
        return min(paths, key=len, default=None)

    @cached_property
    def api_server_flags(self) -> dict[str, str]:
        """As running, or else as written."""
        if process := self.process("apiserver"):
            return dict(process["flags"])
        return self.manifests[self.api_server_manifest].flags if self.api_server_manifest else {}

    @cached_property
    def own_server(self) -> Address | None:
        """Where this node's API server answers on this node, usually loopback."""
        try:
            return parse_server(self.survey["own_server"]) if self.survey["own_server"] else None
        except InputError:
            return None

    @cached_property
    def advertised(self) -> Address | None:
        """Where this node's API server tells others to find it."""
        try:
            port = parse_port(self.api_server_flags.get("secure-port", 6443))
            return Address(canonical_host(self.api_server_flags.get("advertise-address", "")), port)
        except InputError:
            return None

    @property
    def serving_path(self) -> str | None:
        return self.api_server_flags.get("tls-cert-file")

    @cached_property
    def probes(self) -> dict[Address, list[Mapping[str, Any]]]:
        """The probes of API servers. Readings whose names start otherwise belong to their own rules."""
        later = [found for name, found in self.readings.items() if name.startswith("probe ") and "attempts" in found]
        indexed: dict[Address, list[Mapping[str, Any]]] = {}
        for probe in (*self.survey["probes"], *later):
            try:
                indexed.setdefault(parse_server(probe["server"]), []).append(probe)
            except InputError:
                continue  # The file that names it is reported as unreadable.
        return indexed

    def mounts(self, path: str) -> bool:
        """Whether a static pod mounts this file, or the directory that it is in."""
        specs = (manifest.document["spec"] for manifest in self.manifests.values())
        sources = (volume.get("hostPath") for spec in specs for volume in spec.get("volumes") or [] if volume)
        mounted = {os.path.normpath(str(source.get("path"))) for source in sources if isinstance(source, dict)}
        return path in mounted or os.path.dirname(path) in mounted

    def proxy_processes(self, port: int) -> list[RunningProcess]:
        """The nginx or haproxy processes that listen on this port of loopback."""
        return [
            process
            for process in self.survey["processes"]
            if process["name"] in PROXY_PROGRAMS
            and any(_takes_loopback(Address(*address), port) for address in process["listens"])
        ]

    def _listener(self, path: str, port: int) -> Listener | None:
        listeners = self.proxy_files.get(path, [])
        return next((entry for entry in listeners if any(_takes_loopback(at, port) for at in entry.listen)), None)

    def proxy_path(self, port: int) -> str | None:
        """The file, readable or not, of the proxy on this port. kubespray leaves the old one when it switches."""
        paths = [
            path
            for path, file in self.files.items()
            if file["kind"] == "proxy" and (path in self.unreadable or self._listener(path, port))
        ]
        if listening := {process["name"] for process in self.proxy_processes(port)}:
            return next((path for path in paths if proxy_program(path) in listening), None)

        def likelihood(path: str) -> tuple[bool, bool, float]:
            return self.mounts(path), path in self.proxy_files, self.files[path].get("changed", 0)

        return max(paths, key=likelihood, default=None)

    def local_proxy(self, port: int) -> tuple[str, Listener] | None:
        """The file and listener of the proxy that listens on this port of loopback, or else is set up to."""
        path = self.proxy_path(port)
        return (path, listener) if path and (listener := self._listener(path, port)) else None


def proxy_program(path: str) -> str:
    """nginx for nginx.conf, and haproxy for haproxy.cfg."""
    return os.path.basename(path).partition(".")[0]


def _takes_loopback(listen: Address, port: int) -> bool:
    return listen.port == port and (listen.is_loopback or listen.host in ("0.0.0.0", "::"))
