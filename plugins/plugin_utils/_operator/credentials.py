"""The user's credential: what it is, when it runs out, and getting a new one."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import quote

from cryptography import x509

from ...module_utils._errors import InputError
from ...module_utils._files import CERTIFICATE
from .._certificates.x509 import moment
from .._formats._fields import Field
from .config import material, read_named_by
from .plugin import CredentialError, LeftToKubectl

# A credential is renewed this long before its end, so that it does not run out on its way to the server.
_MARGIN = 10


@dataclass(frozen=True)
class Credential:
    source: str
    """`certificate`, `token`, `token file`, `exec plugin`, `oidc`, `password` or `none`."""
    authorization: str = field(default="", repr=False)
    pair: tuple[str, str] | None = field(default=None, repr=False)
    expires: float | None = None

    def runs_out_before(self, moment: float) -> bool:
        """kubectl gets a new one from a plugin or an OIDC provider, so those never do."""
        return self.source not in ("exec plugin", "oidc") and self.expires is not None and self.expires < moment


class Credentials:
    """Holds the current credential, for any number of threads."""

    def __init__(self, user: Field, run_plugin: Callable[[], Field]) -> None:
        self._user, self._run_plugin = user, run_plugin
        self._lock = threading.Lock()
        self.held: Credential | None = None
        self._renew_at = 0.0

    def current(self) -> Credential:
        with self._lock:
            if self.held is None or time.time() >= self._renew_at:
                self.held = self._obtain()
                left = float("inf") if self.held.expires is None else self.held.expires - time.time()
                self._renew_at = time.time() + max(left - _MARGIN, left / 2)
            return self.held

    def replace(self, refused: Credential) -> bool:
        """Drop a credential that the server refused, and say whether there is another to try."""
        with self._lock:
            if self.held is refused:
                self.held = None
        return self.current() != refused

    def _obtain(self) -> Credential:
        user = self._user
        certificate, key = material(user, "client-certificate"), material(user, "client-key")
        if certificate and not key:
            raise user.refuse("has a client certificate but no client-key")
        pair = (certificate, key) if certificate and key else None
        source, token = _static_token(user)
        if user["username"].raw() or user["password"].raw():
            if token:
                raise user.refuse("has both a token and a password, which kubectl refuses")
            login = base64.b64encode(f"{user['username'].raw()}:{user['password'].raw()}".encode()).decode()
            return Credential("password", f"Basic {login}", pair)
        # As in kubectl, the plugin is not run when the file holds a credential of its own.
        if pair or token:
            return _credential("certificate" if pair else source, token, pair, user)
        return _from_plugin(self._run_plugin()) if user["exec"].value else Credential("none")


def _static_token(user: Field) -> tuple[str, str]:
    if user["tokenFile"].raw():
        try:
            if token := read_named_by(user["tokenFile"]).strip():
                return "token file", token
        except InputError:
            if not user["token"].raw():
                raise
    provider = user["auth-provider"]
    if user["token"].raw() or not provider.value:
        return "token", user["token"].raw()
    if provider["name"].raw() != "oidc":
        raise provider.refuse("is one that kubectl no longer has; use an exec plugin")
    token = provider["config"]["id-token"].raw()
    # Refreshing spends the refresh token, so whoever does it must rewrite the file.
    if provider["config"]["refresh-token"].raw() and (_token_end(token) or 0) < time.time():
        raise LeftToKubectl(f"the oidc id-token in {user.place} has run out; any kubectl command refreshes it")
    return "oidc", token


def _from_plugin(status: Field) -> Credential:
    token, certificate, key = (status[name].raw() for name in ("token", "clientCertificateData", "clientKeyData"))
    if bool(certificate) != bool(key) or not (token or key):
        raise CredentialError(f"{status.place} holds neither a token nor a certificate with its key")
    expires = None
    if stamp := status["expirationTimestamp"].raw():
        try:
            expires = datetime.strptime(re.sub(r"\.\d+", "", stamp), "%Y-%m-%dT%H:%M:%S%z").timestamp()
        except ValueError:
            raise status["expirationTimestamp"].refuse("is not an RFC 3339 time") from None
    return _credential("exec plugin", token, (certificate, key) if key else None, status, expires)


def _credential(
    source: str, token: str, pair: tuple[str, str] | None, origin: Field, expires: float | None = None
) -> Credential:
    # http.client would refuse such a header with an error that quotes it.
    if not (token.isascii() and token.isprintable()):
        raise origin.refuse("has a token with a line break, or another character that HTTP cannot carry")
    ends = [expires, _certificate_end(pair[0], origin) if pair else _token_end(token)]
    return Credential(source, token and f"Bearer {token}", pair, min(filter(None, ends), default=None))


def _certificate_end(pem: str, origin: Field) -> float:
    try:
        leaf = x509.load_pem_x509_certificate(CERTIFICATE.findall(pem)[0].encode())
    except (IndexError, ValueError):
        raise origin.refuse("has a client certificate that is not PEM, or is truncated") from None
    return moment(leaf, "not_valid_after")


def _token_end(token: str) -> float | None:
    """A JWT tells when it ends. Other tokens do not."""
    with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
        _, claims, _ = token.split(".")
        end = float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
        return end if 0 < end < 2**37 else None
    return None


def impersonation(user: Field) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user["as"].raw()), ("Impersonate-Uid", user["as-uid"].raw())]
    headers += [("Impersonate-Group", group.raw()) for group in user["as-groups"].each()]
    for key, values in user["as-user-extra"].entries().items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value.raw()) for value in values.each()]
    if not all(value.isprintable() for _, value in headers):
        raise user.refuse("impersonates a name with a character that HTTP cannot carry")
    return [(name, value) for name, value in headers if value]
