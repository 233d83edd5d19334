"""The reading `etcd`: this host's API server's connections to etcd, and its own members' to their peers."""

from __future__ import annotations

import os
import time
from functools import partial
from typing import Any, Callable, Mapping, TypedDict

from ._errors import ApiwireError
from ._etcd_backup import backup_directory
from ._etcd_client import CLIENT, PEER, Etcd, Membership, Status, own_pair, own_url
from ._etcd_settings import ASSIGNMENT, Instance, find_instances, flag_of, split_urls
from ._files import digest, read_text
from ._layout import Layout
from ._mask_fields import blank, keep_addresses, keep_name, keep_path
from ._parallel import describe, run_all
from ._probe import ProbeRequest, ProbeResult, run_probe
from ._survey import CertificateFile, File, key_beside, read_certificate

# The store of every resource that --etcd-servers-overrides does not send elsewhere.
DEFAULT = ""
HEALTH, VERSION = "/health", "/version"
_PAIRS = {
    "cert-file": "key-file",
    "client-cert-file": "client-key-file",
    "peer-cert-file": "peer-key-file",
    "peer-client-cert-file": "peer-client-key-file",
}
_AUTHORITIES = ("trusted-ca-file", "peer-trusted-ca-file")
# The settings that leave the host, each with its mask.
SETTINGS: dict[str, Callable[[str], str]] = {
    "name": keep_name,
    "initial-cluster": keep_addresses,
    **dict.fromkeys(("data-dir", *_PAIRS, *_PAIRS.values(), *_AUTHORITIES), keep_path),
    **dict.fromkeys(("listen-client-urls", "listen-client-http-urls", "advertise-client-urls"), keep_addresses),
    **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls", "listen-metrics-urls"), keep_addresses),
}


class _Setup(TypedDict):
    # As in Instance.
    source: str | None
    unit: str | None
    written: dict[str, str]
    settings: dict[str, str]
    # None if it does not run.
    started: float | None
    # With the state of each key. A CA has one only if its key lies beside it.
    certificates: dict[str, CertificateFile]


class LocalMember(_Setup, total=False):
    # Its environment file, masked. A manifest is in the survey.
    file: File
    membership: Membership
    # Why there is no `membership`.
    error: str
    status: Status
    # Of its own client listener.
    health: ProbeResult
    # By URL, a connection to each member as this one makes it.
    peers: dict[str, ProbeResult]


class ApiServerClient(TypedDict):
    # By resource, or DEFAULT.
    servers: dict[str, list[str]]
    # By URL. Only https is tried.
    probes: dict[str, ProbeResult]


class EtcdSurvey(TypedDict, total=False):
    """Empty on a host with no API server and no etcd."""

    api_server: ApiServerClient
    members: list[LocalMember]
    # Where copies of etcd's data are kept.
    backups: str


def configured_servers(flags: Mapping[str, str]) -> dict[str, list[str]]:
    servers = {DEFAULT: split_urls(keep_addresses(flags.get("etcd-servers", "")))}
    for override in split_urls(flags.get("etcd-servers-overrides", "")):
        resource, _, urls = override.partition("#")
        servers[keep_name(resource)] = split_urls(keep_addresses(urls), ";")
    return servers


def api_server_pair(flags: Mapping[str, str]) -> list[str]:
    return [flags.get("etcd-certfile", ""), flags.get("etcd-keyfile", "")]


def _probe(request: ProbeRequest, seconds: float) -> ProbeResult:
    """A busy etcd answers 503 if a single read is slow, and so it does during an election."""
    deadline = time.monotonic() + seconds
    while True:
        result = run_probe(request, seconds)
        if time.monotonic() > deadline or all(attempt.get("status") != 503 for attempt in result["attempts"]):
            return result
        time.sleep(0.5)


def probe_each(urls: list[str], pair: list[str], path: str, seconds: float) -> dict[str, ProbeResult]:
    urls = [url for url in dict.fromkeys(urls) if url.startswith("https://")]
    tasks = [partial(_probe, {"server": url, "pair": pair, "path": path}, seconds) for url in urls]
    results = run_all(tasks, seconds * 6)
    return {url: result for url, result in zip(urls, results) if not isinstance(result, Exception)}


def _api_server(flags: Mapping[str, str], seconds: float) -> ApiServerClient:
    servers = configured_servers(flags)
    urls = [url for listed in servers.values() for url in listed]
    return {"servers": servers, "probes": probe_each(urls, api_server_pair(flags), HEALTH, seconds)}


def masked_settings(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: SETTINGS[name](value) for name, value in settings.items() if name in SETTINGS}


def _mask_line(line: str) -> str:
    match = ASSIGNMENT.match(line)
    if not match:
        return blank(line)
    keep = keep_addresses if match[1] == "ETCDCTL_ENDPOINTS" else SETTINGS.get(flag_of(match[1]), blank)
    value = match[2].strip("\"'")
    return line[: match.start(2)] + line[match.start(2) :].replace(value, keep(value), 1)


def mask_environment_file(text: str) -> str:
    return "\n".join(map(_mask_line, text.split("\n")))


def _environment_file(path: str) -> File:
    text = read_text(path)
    about: File = {"kind": "environment", "changed": os.stat(path).st_ctime, "real": os.path.realpath(path)}
    return {**about, "text": mask_environment_file(text), "digest": digest(text)}


def _certificates(settings: Mapping[str, str]) -> dict[str, CertificateFile]:
    keys = {settings[flag]: key_beside(settings[flag]) for flag in _AUTHORITIES if settings.get(flag)}
    keys.update({settings[flag]: settings.get(key) for flag, key in _PAIRS.items() if settings.get(flag)})
    return {path: read_certificate(path, key) for path, key in keys.items()}


def _peers(etcd: Etcd) -> dict[str, Any]:
    instance = etcd.instance
    try:
        membership = etcd.membership()
    except ApiwireError as error:
        return {"error": describe(error)}
    # Its own entry too, which no other member tries in a cluster of one.
    urls = [url for member in membership["members"] for url in member["peer_urls"]]
    return {"membership": membership, "peers": probe_each(urls, own_pair(instance, PEER), VERSION, etcd.seconds)}


def _health(etcd: Etcd) -> dict[str, Any]:
    url = own_url(etcd.instance, CLIENT)
    return {"health": probe_each([url], own_pair(etcd.instance, CLIENT), HEALTH, etcd.seconds)[url]}


def _member(instance: Instance, seconds: float) -> LocalMember:
    member: LocalMember = {
        "source": instance.source,
        "unit": instance.unit,
        "written": masked_settings(instance.written),
        "settings": masked_settings(instance.settings),
        "started": instance.process.started if instance.process else None,
        "certificates": _certificates(instance.settings),
    }
    if instance.source and instance.unit:
        member["file"] = _environment_file(instance.source)
    if instance.process:
        etcd = Etcd(instance, seconds)
        parts: list[Callable[[], Any]] = [
            partial(_peers, etcd),
            partial(_health, etcd),
            lambda: {"status": etcd.status()},
        ]
        for part in run_all(parts, seconds * 8):
            if not isinstance(part, Exception):
                member.update(part)
    return member


def survey_etcd(layout: Layout, _: Mapping[str, Any]) -> EtcdSurvey:
    if layout.other_layout:
        return {}
    instances = find_instances(layout)
    tasks: list[Callable[[], Any]] = [partial(_member, instance, layout.seconds) for instance in instances]
    tasks += [partial(_api_server, flags, layout.seconds) for flags in layout.api_server_flags[:1]]
    results: list[Any] = run_all(tasks, layout.seconds * 10)
    for result in results:
        if isinstance(result, Exception):
            raise result
    survey: EtcdSurvey = {"api_server": results.pop()} if layout.api_server_flags else {}
    if results:
        survey.update({"members": results, "backups": backup_directory(layout.state_dir)})
    return survey
