"""etcd for a cluster in memory: its members, their lists, and what a connection to one meets."""

from dataclasses import dataclass, field, replace

from . import pki, texts, wire
from .host import BOOTED, BUILT, Host
from .pki import ETCD_CA
from .readings import read_certificate
from .shapes import ADDRESSES, kubeadm, kubespray

STACKED, SERVICE = f"{texts.PKI}/etcd", "/etc/ssl/etcd/ssl"
ETCD_ADDRESSES = {**ADDRESSES, **{f"e{number}": f"192.0.2.3{number}" for number in range(1, 4)}}
REJECTED = wire.Answer("tls", "tls", "SSLV3_ALERT_BAD_CERTIFICATE")
CLOSES = wire.Answer("http", "other", "the reply is not HTTP")
_FILES = ("cert", "key", "trusted-ca")


def client_url(host):
    return f"https://{ETCD_ADDRESSES[host]}:2379"


def peer_url(host):
    return f"https://{ETCD_ADDRESSES[host]}:2380"


def member_pair(host, by=ETCD_CA, **options):
    sans = (host, "localhost", "127.0.0.1", ETCD_ADDRESSES[host])
    return pki.issue(host, by, **{"sans": sans, "usage": pki.SERVER + pki.CLIENT, **options})


@dataclass
class Member:
    host: str
    settings: dict
    # The member list, which the members of one cluster share.
    entries: list
    unit: str | None = None
    runs: bool = True
    alarms: list = field(default_factory=list)
    has_gateway: bool = True


class Etcd:
    """Answers the reading `etcd`. A cluster has it as its attribute `etcd`."""

    def __init__(self, cluster):
        self.cluster, self.members, self.entries = cluster, {}, []
        cluster.etcd = self
        cluster.answer("etcd", lambda _, host, spec: self._survey(host)).answer("firewall", {"blocks": []})

    def list(self, host, **fields):
        entry = {"id": f"{len(self.entries) + 10:x}", "name": host, "learner": False}
        self.entries.append({**entry, "peer_urls": [peer_url(host)], "client_urls": [client_url(host)], **fields})

    def entry(self, host):
        return next(entry for entry in self.entries if entry["name"] == host)

    def add(self, host, unit=None, **fields):
        if host not in self.cluster.hosts:
            self.cluster.hosts[host] = Host(host, ETCD_ADDRESSES[host], "etcd", interfaces=[ETCD_ADDRESSES[host]])
        settings = {
            "name": host,
            "data-dir": "/var/lib/etcd",
            "advertise-client-urls": client_url(host),
            "listen-client-urls": f"https://127.0.0.1:2379,{client_url(host)}",
            **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer_url(host)),
        }
        for side, name in (("", "server"), ("peer-", "peer")):
            stem = f"{SERVICE}/member" if unit else f"{STACKED}/{name}"
            settings[f"{side}cert-file"], settings[f"{side}key-file"] = f"{stem}.crt", f"{stem}.key"
            settings[f"{side}trusted-ca-file"] = f"{SERVICE if unit else STACKED}/ca.crt"
        if unit:
            self.cluster.write_pair(host, f"{SERVICE}/member", member_pair(host), BUILT)
            self.cluster.write_pair(host, f"{SERVICE}/ca", ETCD_CA, BUILT)
        self.members[host] = Member(host, settings, self.entries, unit)
        self.list(host, **fields)

    def _runs(self, member):
        host = self.cluster.hosts.get(member.host)
        return bool(host and member.runs and not host.unreachable and (member.unit or "etcd" in host.processes))

    def _has_quorum(self, member):
        voters = [entry["name"] for entry in member.entries if not entry["learner"]]
        return sum(name in self.members and self._runs(self.members[name]) for name in voters) > len(voters) // 2

    def _serve(self, member, side, client, source):
        host = self.cluster[member.host]
        served, key, trusted = (host.text(member.settings[f"{side}{name}-file"]) for name in _FILES)
        if not pki.is_pair(served, key):
            return replace(REJECTED, detail="TLSV1_ALERT_INTERNAL_ERROR")
        if not (client and pki.is_trusted(client, trusted) and pki.is_in_date(client)):
            return REJECTED
        if (side and source not in pki.sans_of(client)) or (not side and "listen-client-http-urls" in member.settings):
            return replace(CLOSES, certificate=served)
        is_healthy = side or (self._has_quorum(member) and not member.alarms)
        return wire.Answer(certificate=served, status=200 if is_healthy else 503)

    def _connect(self, host, ip, port, client):
        for routes in (host.routes, self.cluster.routes):
            for backend in routes.get((ip, port), ()):
                is_answer = isinstance(backend, wire.Answer)
                return backend if is_answer else self._connect(host, *wire.split(backend), client)
        owners = [host] if ip == "127.0.0.1" else [one for one in self.cluster.hosts.values() if ip in one.interfaces]
        if not owners or owners[0].unreachable:
            return wire.NO_ROUTE
        member = self.members.get(owners[0].name)
        for side, flag in (("", "listen-client-urls"), ("peer-", "listen-peer-urls")):
            if member and self._runs(member) and (ip, port) in map(wire.split, member.settings[flag].split(",")):
                return self._serve(member, side, client, host.address)
        return wire.REFUSED

    def _probes(self, host, urls, pair):
        identity, client = host.identity({"pair": pair})
        probes = {}
        for url in filter(lambda url: url.startswith("https://"), urls):
            name, port = wire.split(url)
            ips = wire.resolve(self.cluster, host, name)
            answers = ({"address": ip, **vars(self._connect(host, ip, port, client))} for ip in ips)
            attempts = [{key: value for key, value in answer.items() if value is not None} for answer in answers]
            attempts = attempts or [{"stage": "resolve", "detail": "Name or service not known"}]
            probes[url] = {"server": url, "identity": identity, "addresses": ips, "attempts": attempts}
        return probes

    def _member(self, host, member):
        settings, runs = member.settings, self._runs(member)
        paths = [path for flag, path in settings.items() if flag.endswith(("cert-file", "ca-file"))]
        reading = {
            "source": "/etc/etcd.env" if member.unit else texts.manifest_path("etcd"),
            "unit": member.unit,
            "written": settings,
            "settings": settings,
            "started": BOOTED if runs else None,
            "certificates": {path: read_certificate(host, path, path.removesuffix("crt") + "key") for path in paths},
        }
        if not runs:
            return reading
        peer, own = ([settings[f"{side}{name}-file"] for name in _FILES[:2]] for side in ("peer-", ""))
        accepted = [self._serve(member, "", host.identity({"pair": pair})[1], "") != REJECTED for pair in (peer, own)]
        if not any(accepted):
            return {**reading, "error": "bad certificate"}
        reading["membership"] = {"cluster": f"{id(member.entries):x}", "members": member.entries}
        reading["peers"] = self._probes(host, [url for entry in member.entries for url in entry["peer_urls"]], peer)
        (reading["health"],) = self._probes(host, ["https://127.0.0.1:2379"], own).values()
        if accepted[1] and member.has_gateway:
            own_id = next(entry["id"] for entry in member.entries if entry["name"] == member.host)
            leader = own_id if self._has_quorum(member) else None
            reading["status"] = {"member": own_id, "leader": leader, "revision": 7, "alarms": member.alarms}
        return reading

    def _survey(self, host):
        survey = {}
        for flags in host.api_server_flags[:1]:
            overrides = (text.split("#") for text in flags.get("etcd-servers-overrides", "").split(",") if text)
            servers = {"": flags["etcd-servers"].split(","), **{name: urls.split(";") for name, urls in overrides}}
            urls = [url for listed in servers.values() for url in listed]
            pair = [flags["etcd-certfile"], flags["etcd-keyfile"]]
            survey["api_server"] = {"servers": servers, "probes": self._probes(host, urls, pair)}
        if member := self.members.get(host.name):
            survey.update(members=[self._member(host, member)], backups="/var/lib/apiwire/etcd")
        return survey


def stacked(members=3):
    cluster = kubeadm(members, workers=1)
    etcd = Etcd(cluster)
    for number in range(members):
        etcd.add(f"cp{number + 1}")
    return cluster


def as_a_service(hosts="e1 e2 e3", shape=kubespray):
    """Two API servers, which name every member. Only etcd's hosts have its CA's key."""
    cluster, directory = shape(workers=1), f"{texts.ETC}/ssl/etcd" if shape is kubespray else STACKED
    etcd = Etcd(cluster)
    files = [f"{directory}/{name}.crt" for name in ("server", "peer", "healthcheck-client")]
    cluster.stop("cp1 cp2", "etcd").remove("cp1 cp2", texts.manifest_path("etcd"), f"{directory}/ca.key", *files)
    for host in hosts.split():
        etcd.add(host, "etcd")
    return cluster.flags("cp1 cp2", "apiserver", etcd_servers=",".join(map(client_url, hosts.split())))
