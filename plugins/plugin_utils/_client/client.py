"""The API as the operator's kubectl reaches it: the same server, route, trust and identity."""

from __future__ import annotations

import http.client
import os
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ...module_utils._api import Api, ApiError
from ...module_utils._credentials import client_context, load_pair
from ...module_utils._errors import InputError
from ...module_utils._files import CERTIFICATE
from .._base.address import Address, canonical_host
from .._formats.fields import Field
from .._formats.kubeconfig import embed, flag
from .._formats.proxy_variables import Proxy, choose_proxy, is_exempt
from .config import Selection, read_pem
from .connect import ConnectError, at_step, connect
from .credentials import Credential, CredentialError, Credentials, LeftToKubectl, Pair, impersonation, run_plugin
from .sources import select_from

# A plugin may have to reach an identity provider, so it gets this many times what a connection gets.
_PLUGIN_PATIENCE = 6


def selected(kubeconfig: str | None, context: str | None) -> Selection:
    return select_from(kubeconfig, context, os.environ)


def open_api(kubeconfig: str | None, context: str | None, seconds: float) -> Api:
    """The API of a context. No connection is made, and no plugin is run, before the first request."""
    return open_client(kubeconfig, context, seconds).api()


def open_client(kubeconfig: str | None, context: str | None, seconds: float) -> Client:
    return Client(selected(kubeconfig, context), os.environ, seconds)


def authority(kubeconfig: str | None, context: str | None) -> str | None:
    """The CA in effect, as PEM. None where the system's CAs are trusted, or nothing is verified."""
    return authority_in(selected(kubeconfig, context).cluster)


def verified_name(kubeconfig: str | None, context: str | None) -> str:
    """The name that the server's certificate must have."""
    cluster = selected(kubeconfig, context).cluster
    return cluster["tls-server-name"].raw().lower() or server_in(cluster).address.host


def authority_in(cluster: Field) -> str | None:
    pem = read_pem(cluster, "certificate-authority")
    if pem is None:
        return None
    if flag(cluster["insecure-skip-tls-verify"]):
        raise cluster.refuse("has both a CA and insecure-skip-tls-verify, which kubectl refuses")
    certificates = "".join(f"{block}\n" for block in CERTIFICATE.findall(pem))
    try:
        client_context(certificates)
    except (ssl.SSLError, ValueError):
        raise cluster.refuse("has a CA that is not a PEM certificate, or is truncated") from None
    return certificates


def same_authority(first: str | None, second: str | None) -> bool:
    """Whether two bundles share a certificate, as they do while a CA is rotated. None is the system's."""
    if first is None or second is None:
        return first is second
    mine, theirs = ({"".join(pem.split()) for pem in CERTIFICATE.findall(bundle)} for bundle in (first, second))
    return bool(mine & theirs)


@dataclass(frozen=True)
class Server:
    """A kubeconfig's `server`. Gateways such as Rancher's put a path before the API's own."""

    address: Address
    tls: bool = True
    prefix: str = ""

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address}{self.prefix}"


def server_in(cluster: Field) -> Server:
    text = cluster["server"].required()
    if "://" not in text:
        text = f"http://{text}"  # as kubectl does, whatever else the entry holds
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.path.isascii() and " " not in url.path:
            tls = url.scheme == "https"
            address = Address(canonical_host(url.hostname or ""), url.port or (443 if tls else 80))
            return Server(address, tls, url.path.rstrip("/"))
    except (ValueError, InputError):
        pass
    raise cluster["server"].refuse("is not a URL such as https://host:6443")


class Client:
    """One context of a kubeconfig. Credentials stay in this object's memory and are never written out."""

    def __init__(self, selection: Selection, environment: Mapping[str, str], seconds: float) -> None:
        cluster = selection.cluster
        self.selection, self.environment, self.seconds = selection, environment, seconds
        self.server = server_in(cluster)
        self.server_name = cluster["tls-server-name"].raw()
        self.authority = authority_in(cluster)
        self.insecure = flag(cluster["insecure-skip-tls-verify"])
        self.proxy = self.proxy_for(self.server.address, self.server.tls)
        self.credentials = Credentials(selection.user, self._run_plugin)
        self.impersonation = impersonation(selection.user) if self.server.tls else []
        self._contexts: dict[tuple[Pair | None, bool], ssl.SSLContext] = {}

    def api(self) -> Api:
        return _RenewingApi(self)

    def with_cluster(self, changes: Mapping[str, str | None]) -> Client:
        """This client, had its cluster entry these values. It shares the credential, so no plugin runs again."""
        cluster = self.selection.cluster
        changed = replace(self.selection, cluster=replace(cluster, value={**cluster.value, **changes}))
        other = Client(changed, self.environment, self.seconds)
        other.credentials = self.credentials
        return other

    def proxy_for(self, target: Address, tls: bool = True) -> Proxy | None:
        if is_exempt(target, self.selection.no_proxy):
            return None
        return choose_proxy(target, self.selection.cluster["proxy-url"].raw(), self.environment, tls)

    def stream_to(self, target: Address, tls: bool = True) -> socket.socket:
        """A plain stream to any address, by the route that this context would take to it."""
        return connect(target, self.proxy_for(target, tls), self.seconds, self._secure_proxy)

    def open_socket(self) -> socket.socket:
        """A verified stream to the server, with no request sent on it."""
        context = self.tls_context(self.credential().pair)
        stream = self.stream_to(self.server.address, self.server.tls)
        if not self.server.tls:
            return stream
        with stream, at_step("tls", f"no TLS with {self.server.address}"):
            return context.wrap_socket(stream, server_hostname=self.verified_name)

    @property
    def verified_name(self) -> str:
        return self.server_name.rstrip(".") or self.server.address.host

    def headers(self) -> dict[str, str]:
        authorization = self.credential().authorization
        return {"Authorization": authorization} if authorization else {}

    def credential(self) -> Credential:
        """The credential to use now, renewed if it is about to run out."""
        if not self.server.tls:
            return Credential("none")  # kubectl sends none in the clear
        credential = self.credentials.current()
        if credential.authorization and self.insecure:
            raise LeftToKubectl(
                f"{self.selection.cluster.place} sets insecure-skip-tls-verify for {self.server}, and a token or "
                "password is never sent to a server that is not verified; set certificate-authority in its place"
            )
        return credential

    def tls_context(self, pair: Pair | None, check_name: bool = True) -> ssl.SSLContext:
        """Send no token on a stream whose name was not checked."""
        if (pair, check_name) not in self._contexts:
            context = client_context(self.authority)
            if not self.insecure:
                context.verify_mode, context.check_hostname = ssl.CERT_REQUIRED, check_name
                context.hostname_checks_common_name = False  # as in Go
                if self.authority is None:
                    context.load_default_certs()
            if pair and not load_pair(context, *pair):
                raise CredentialError(
                    f"the client key of user {self.selection.user_name!r} is encrypted, damaged, "
                    "or not that of its certificate"
                )
            self._contexts[pair, check_name] = context
        return self._contexts[pair, check_name]

    def _secure_proxy(self, stream: socket.socket, host: str) -> ssl.SSLSocket:
        """Go verifies an https proxy with the cluster's own CA and name override."""
        return self.tls_context(None).wrap_socket(stream, server_hostname=self.server_name or host)

    def _run_plugin(self) -> Field:
        cluster = self.selection.cluster
        extensions = {entry["name"].raw(): entry["extension"].value for entry in cluster["extensions"].each()}
        described = {
            **{key: cluster[key].value for key in ("server", "tls-server-name", "proxy-url", "disable-compression")},
            "insecure-skip-tls-verify": self.insecure,
            "certificate-authority-data": embed(self.authority or ""),
        }
        described = {key: value for key, value in described.items() if value}
        described["config"] = extensions.get("client.authentication.k8s.io/exec")
        return run_plugin(self.selection.user["exec"], described, self.environment, self.seconds * _PLUGIN_PATIENCE)


class _Connection(http.client.HTTPConnection):
    """Adds the server's path and any impersonation to each request. After an upgrade, `sock` is the stream."""

    def __init__(self, client: Client) -> None:
        super().__init__(client.server.address.host, client.server.address.port)
        self.default_port = 443 if client.server.tls else 80
        self._client = client

    def connect(self) -> None:
        try:
            self.sock = self._client.open_socket()
        except ConnectError as error:
            if error.stage == "tls" and isinstance(error.__cause__, ConnectionResetError | ssl.SSLEOFError):
                raise error.__cause__ from None  # a load balancer that lost a backend; Api tries again
            raise

    def putrequest(self, method: str, url: str, skip_host: bool = False, skip_accept_encoding: bool = False) -> None:
        super().putrequest(method, self._client.server.prefix + url, skip_host, skip_accept_encoding)
        for name, value in self._client.impersonation:
            self.putheader(name, value.encode())


class _RenewingApi(Api):
    def __init__(self, client: Client) -> None:
        identity = client.selection.who
        super().__init__(str(client.server), identity, partial(_Connection, client), client.seconds, client.headers)
        self._client = client

    def request(self, method: str, path: str, body: Any = None, content_type: str = "application/json") -> Any:
        used = self._client.credential()
        try:
            return super().request(method, path, body, content_type)
        except ApiError as error:
            # A request that was not authenticated had no effect, so even a write can be sent again.
            if error.status != 401 or not self._client.server.tls or not self._client.credentials.replace(used):
                raise
        return super().request(method, path, body, content_type)
