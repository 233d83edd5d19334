"""etcd as the hosts show it: the members that they run, and the clusters that those say they belong to."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from ....module_utils._errors import InputError
from ....module_utils._etcd_client import Member
from ....module_utils._etcd_settings import split_urls
from ....module_utils._etcd_survey import EtcdSurvey, LocalMember
from ....module_utils._files import digest
from ..._base.address import LOCALHOST, Address, parse_server
from ..._base.x509 import Certificate, read_certificates
from ..._cluster.cluster import Cluster, derived
from ..._cluster.edit_target import EditTarget

READING = "etcd"
CLIENT_URLS = ("advertise-client-urls", "listen-client-urls")
AUTHORITIES = ("trusted-ca-file", "peer-trusted-ca-file")
PEER_URLS = ("initial-advertise-peer-urls", "listen-peer-urls")


def address_of(url: str) -> Address | None:
    """Whatever its scheme. None for a Unix socket, or a URL that cannot be read."""
    with contextlib.suppress(InputError):
        if url.startswith(("https://", "http://")):
            return parse_server(url.partition("://")[2])
    return None


def addresses_of(urls: Iterable[str]) -> list[Address]:
    return list(dict.fromkeys(filter(None, map(address_of, urls))))


@dataclass(frozen=True, eq=False)
class Instance:
    """An etcd that a host of the run has, running or not. The host need not be a node."""

    host: str
    reading: LocalMember

    @property
    def settings(self) -> dict[str, str]:
        return self.reading["settings"]

    @property
    def name(self) -> str:
        return self.settings.get("name", "default")

    @property
    def data_dir(self) -> str:
        return self.settings.get("data-dir", "")

    @property
    def unit(self) -> str | None:
        return self.reading["unit"]

    @property
    def is_static_pod(self) -> bool:
        return bool(self.reading["source"]) and not self.unit

    @property
    def runs(self) -> bool:
        return self.reading["started"] is not None

    @property
    def has_quorum(self) -> bool:
        """Its health is asked too, since the gateway can be turned off."""
        if status := self.reading.get("status"):
            return status["leader"] is not None
        health = self.reading.get("health")
        return any(attempt.get("status") == 200 for attempt in health["attempts"]) if health else False

    def urls(self, flag: str) -> list[str]:
        return split_urls(self.settings.get(flag, ""))

    def addresses(self, flags: Sequence[str]) -> list[Address]:
        return addresses_of(url for flag in flags for url in self.urls(flag))

    def bundle(self, flag: str) -> tuple[Certificate, ...]:
        """The certificates in the file that a flag names. Empty if it names none, or they cannot be read."""
        path = self.settings.get(flag, "")
        try:
            return read_certificates(self.reading["certificates"].get(path, {}).get("pem", ""), path)
        except InputError:
            return ()

    def is_entry(self, entry: Member) -> bool:
        if status := self.reading.get("status"):
            return status["member"] == entry["id"]
        shares_a_url = not set(self.addresses(PEER_URLS)).isdisjoint(addresses_of(entry["peer_urls"]))
        return entry["name"] == self.name if entry["name"] else shares_a_url


@dataclass(frozen=True, eq=False)
class EtcdCluster:
    id: str
    # Those that run and say that they belong to it, the ones with a quorum first.
    running: Sequence[Instance]
    # Those that have told of no cluster. Any of them may be on this one's list.
    silent: Sequence[Instance]

    @property
    def entries(self) -> list[Member]:
        return self.running[0].reading["membership"]["members"]

    @property
    def has_quorum(self) -> bool:
        return self.running[0].has_quorum

    @property
    def voters(self) -> list[Member]:
        return [entry for entry in self.entries if not entry["learner"]]

    @cached_property
    def instances(self) -> dict[str, Instance]:
        """By id, the entries that a host of the run has."""
        candidates = [*self.silent, *self.running]
        return {entry["id"]: instance for entry in self.entries for instance in candidates if instance.is_entry(entry)}

    def target(self, via: Instance, entry: Member) -> EditTarget:
        """For a step that changes an entry's peer URLs, or with the value None removes it."""
        urls = sorted(entry["peer_urls"])
        target = {"etcd": via.data_dir, "member": entry["id"]}
        return EditTarget(via.host, subject_of(entry), target, [urls], [digest(urls)])


def name_of(entry: Member) -> str:
    return entry["name"] or entry["id"]


def subject_of(entry: Member) -> str:
    return f"etcd member {name_of(entry)}"


@derived
def surveys(cluster: Cluster) -> dict[str, EtcdSurvey]:
    """By host, of those that have an API server or an etcd."""
    readings = ((host, cluster.reading(host, READING)) for host in cluster.context.hosts)
    return {host: cast(EtcdSurvey, reading) for host, reading in readings if reading and "error" not in reading}


@derived
def all_instances(cluster: Cluster) -> list[Instance]:
    """They may include a leftover, or an etcd that serves something else."""
    return [Instance(host, member) for host, survey in surveys(cluster).items() for member in survey.get("members", [])]


def addresses_on(cluster: Cluster, host: str) -> list[str]:
    return list((cluster.reading(host, "survey") or {}).get("addresses", []))


def instance_at(
    cluster: Cluster, host: str, address: Address, flags: Sequence[str], resolved: Sequence[str] = ()
) -> Instance | None:
    """The etcd that a client on `host` means by an address, whose name resolves to `resolved` there."""
    if address.host in LOCALHOST:
        candidates = [instance for instance in all_instances(cluster) if instance.host == host]
    else:
        ips, everyone = {address.host, *resolved}, all_instances(cluster)
        candidates = [instance for instance in everyone if address in instance.addresses(flags)]
        candidates += [instance for instance in everyone if ips.intersection(addresses_on(cluster, instance.host))]
    on_port = (instance for instance in candidates if address.port in (at.port for at in instance.addresses(flags)))
    return next(on_port, None)


@derived
def used_instances(cluster: Cluster) -> set[Instance]:
    """Those that some API server is set to use."""
    used = set()
    for host, survey in surveys(cluster).items():
        if client := survey.get("api_server"):
            for url in (url for urls in client["servers"].values() for url in urls):
                resolved = client["probes"][url]["addresses"] if url in client["probes"] else []
                if address := address_of(url):
                    used.add(instance_at(cluster, host, address, CLIENT_URLS, resolved))
    return set(filter(None, used))


@derived
def etcd_clusters(cluster: Cluster) -> list[EtcdCluster]:
    """Those that an installer set up or an API server uses."""
    by_id: dict[str, list[Instance]] = {}
    for instance in sorted(all_instances(cluster), key=lambda instance: not instance.has_quorum):
        membership = instance.reading.get("membership")
        by_id.setdefault(membership["cluster"] if membership else "", []).append(instance)
    silent = by_id.pop("", [])
    return [
        EtcdCluster(cluster_id, running, silent)
        for cluster_id, running in by_id.items()
        if any(instance.reading["source"] or instance in used_instances(cluster) for instance in running)
    ]


def cluster_of(cluster: Cluster, instance: Instance) -> EtcdCluster | None:
    belongs = (etcd for etcd in etcd_clusters(cluster) if instance in (*etcd.running, *etcd.instances.values()))
    return next(belongs, None)


@derived
def instances(cluster: Cluster) -> list[Instance]:
    """Those that this Kubernetes cluster depends on. A file that nothing uses or lists is a leftover."""
    return [
        instance
        for instance in all_instances(cluster)
        if instance.is_static_pod or instance in used_instances(cluster) or cluster_of(cluster, instance)
    ]


@derived
def authority_keys(cluster: Cluster) -> list[tuple[str, str, Certificate]]:
    """The host, the key's path and the certificate of each of etcd's CAs whose key lies beside it."""
    return [
        (instance.host, file["key_path"], instance.bundle(flag)[0])
        for instance in instances(cluster)
        for flag in AUTHORITIES
        if instance.bundle(flag)
        if (file := instance.reading["certificates"][instance.settings[flag]]).get("key") == "match"
    ]
