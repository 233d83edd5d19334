"""A small client for an etcd member on this host, by its JSON gateway and with its own certificate."""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
from typing import Any, Iterator, Mapping, TypedDict

from ._api import LARGEST_REPLY, Api, ApiError
from ._credentials import client_context, load_pair
from ._errors import ApiwireError, StepError
from ._etcd_settings import Instance
from ._files import read_text
from ._parallel import describe
from ._probe import host_and_port

# The prefixes of the flags for each of a member's two listeners.
CLIENT, PEER = "", "peer-"
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Member(TypedDict):
    """An entry of the member list. Ids are in hexadecimal, as etcdctl has them."""

    id: str
    # Empty until it has started for the first time.
    name: str
    peer_urls: list[str]
    client_urls: list[str]
    learner: bool


class Membership(TypedDict):
    cluster: str
    members: list[Member]


class Status(TypedDict):
    member: str
    # None while it has no quorum.
    leader: str | None
    version: str
    revision: int
    # Such as NOSPACE.
    alarms: list[str]


def _hex(number: str | int) -> str:
    return format(int(number), "x")


def _member(entry: Mapping[str, Any]) -> Member:
    """The gateway and the peer listener spell the id differently, and both leave out what is empty."""
    return {
        "id": _hex(entry.get("ID") or entry["id"]),
        "name": entry.get("name", ""),
        "peer_urls": entry.get("peerURLs") or [],
        "client_urls": entry.get("clientURLs") or [],
        "learner": entry.get("isLearner", False),
    }


def own_url(instance: Instance, side: str) -> str:
    """Where this host reaches one of the member's listeners. Loopback goes first: it outlasts a change of address."""
    # Where it is given, the other client listener speaks gRPC alone.
    urls = instance.urls("listen-client-http-urls") or instance.urls("listen-client-urls")
    candidates = []
    for url in instance.urls("listen-peer-urls") if side == PEER else urls:
        if url.startswith(("https://", "http://")):
            host, port = host_and_port(url)
            host = _WILDCARDS.get(host, host)
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            candidates.append((host not in _LOOPBACK, f"{url.partition('://')[0]}://{address}"))
    if not candidates:
        raise ApiError(f"the settings of the etcd in {instance.data_dir} name no address to listen on")
    return min(candidates)[1]


def own_pair(instance: Instance, side: str) -> list[str]:
    """The certificate and key that the member presents when it is the client."""
    settings = instance.settings
    prefix = f"{side}client-" if f"{side}client-cert-file" in settings else side
    return [settings.get(f"{prefix}cert-file", ""), settings.get(f"{prefix}key-file", "")]


def _listener(instance: Instance, side: str, seconds: float) -> Api:
    url = own_url(instance, side)
    host, port = host_and_port(url)
    if url.startswith("http://"):
        return Api(url, "", lambda: http.client.HTTPConnection(host, port, timeout=seconds), seconds)
    # The listener is this host's own and is sent no secret. What it serves is judged where others connect to it.
    context, (certificate, key) = client_context(), own_pair(instance, side)
    try:
        if not load_pair(context, read_text(certificate), read_text(key)):
            raise ApiError(f"{key} is not the key of {certificate}")
    except OSError as error:
        raise ApiError(f"{error.filename}: {describe(error)}") from None
    return Api(
        url, certificate, lambda: http.client.HTTPSConnection(host, port, timeout=seconds, context=context), seconds
    )


@contextlib.contextmanager
def _stream(api: Api, method: str, path: str) -> Iterator[http.client.HTTPResponse]:
    """For a reply that is not one JSON object."""
    with contextlib.closing(api.connect()) as connection:
        try:
            connection.request(method, path, b"{}" if method == "POST" else None)
            response = connection.getresponse()
            if response.status != 200:
                raise ApiError(f"{api.server}{path}: HTTP {response.status}", response.status)
            yield response
        except (OSError, http.client.HTTPException) as error:
            raise ApiError(f"{api.server}: {describe(error)}") from None
        except (ValueError, LookupError, TypeError):
            raise ApiError(f"{api.server}{path}: the reply is not etcd's") from None


class Etcd:
    """Every method raises ApiError."""

    def __init__(self, instance: Instance, seconds: float) -> None:
        self.instance, self.seconds = instance, seconds

    def _call(self, method: str, **body: Any) -> Any:
        return _listener(self.instance, CLIENT, self.seconds).request("POST", f"/v3/{method}", body)

    def membership(self) -> Membership:
        """This member's own copy of the list, which needs no quorum.

        The peer listener is asked first: a member that starts without a quorum serves no client until it has one.
        """
        try:
            with _stream(_listener(self.instance, PEER, self.seconds), "GET", "/members") as response:
                members = [_member(entry) for entry in json.loads(response.read(LARGEST_REPLY))]
                return {"cluster": response.getheader("X-Etcd-Cluster-ID", ""), "members": members}
        except ApiwireError:
            reply = self._call("cluster/member/list")
        return {"cluster": _hex(reply["header"]["cluster_id"]), "members": [*map(_member, reply.get("members", []))]}

    def status(self) -> Status:
        reply = self._call("maintenance/status")
        errors = " ".join(reply.get("errors", []))
        return {
            "member": _hex(reply["header"]["member_id"]),
            "leader": _hex(reply["leader"]) if int(reply.get("leader", 0)) else None,
            "version": reply.get("version", ""),
            "revision": int(reply["header"].get("revision", 0)),
            "alarms": [alarm for alarm in ("NOSPACE", "CORRUPT") if alarm in errors],
        }

    def check_quorum(self) -> None:
        """A linearizable read is answered only once a majority has confirmed the leader."""
        self._call("kv/range", key=base64.b64encode(b"health").decode(), count_only=True)

    def update_member(self, member: str, peer_urls: list[str]) -> None:
        self._call("cluster/member/update", ID=str(int(member, 16)), peerURLs=peer_urls)

    def remove_member(self, member: str) -> None:
        self._call("cluster/member/remove", ID=str(int(member, 16)))

    def snapshot(self) -> Iterator[bytes]:
        """The database and then its SHA-256, as `etcdctl snapshot save` stores them. It needs no quorum."""
        with _stream(_listener(self.instance, CLIENT, self.seconds), "POST", "/v3/maintenance/snapshot") as response:
            for line in response:
                yield base64.b64decode(json.loads(line)["result"].get("blob", ""))


class MemberTarget:
    """An entry of the member list, as a step's target. Its one part is the peer URLs, or None once it is removed."""

    def __init__(self, etcd: Etcd, member: str) -> None:
        self.etcd, self.member, self.name = etcd, member, f"etcd's member {member}"

    def read(self) -> list[Any]:
        members = self.etcd.membership()["members"]
        return [next((sorted(member["peer_urls"]) for member in members if member["id"] == self.member), None)]

    def replace(self, old: list[Any], new: list[Any]) -> None:
        if self.read() != old:
            raise StepError(f"{self.name} has just been changed by someone else, and was left as it is")
        if old[0] is None:
            raise StepError(f"{self.name} was removed, and etcd never takes an id back. Join its host again")
        if new[0] is None:
            self.etcd.remove_member(self.member)
        else:
            self.etcd.update_member(self.member, new[0])
