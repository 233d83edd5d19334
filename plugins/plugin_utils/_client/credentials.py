"""The user's credential: what it is, when it runs out, and getting a new one from an exec plugin."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

from cryptography import x509

from ...module_utils._errors import ApiwireError, InputError
from ...module_utils._files import CERTIFICATE
from ...module_utils._parallel import describe
from .._base.x509 import moment
from .._formats.fields import Field
from .._formats.kubeconfig import flag
from .config import file_named_by, read_named_by, read_pem

_GROUP = "client.authentication.k8s.io"
_MAY_BE_SECRET = re.compile(
    r"-----BEGIN.*|[\w+/=.~-]{40,}|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?<=://)[^\s/]*(?=@)"
    r"|(?i:(?:token|secret|password|key)\w*\"?\s*[=:]\s*|bearer\s+)\S{8,}",
    re.DOTALL,
)
# A credential is renewed this long before its end, so that it does not run out on its way to the server.
_MARGIN = 10
# A client certificate and its key, as PEM.
Pair = tuple[str, str]


class CredentialError(ApiwireError):
    """The user's credential could not be had, or must not be used."""


class LeftToKubectl(CredentialError):
    """kubectl may well work with this credential, but only in a way that we do not follow."""


def command_of(plugin: Field) -> str:
    """A bare name is looked up in PATH; anything else is relative to the kubeconfig."""
    command = plugin["command"].required()
    return file_named_by(plugin["command"]) if os.sep in command else command


def run_plugin(plugin: Field, cluster: dict[str, Any], environment: Mapping[str, str], seconds: float) -> Field:
    """The `status` of the ExecCredential that the plugin prints."""
    command, version, mode = command_of(plugin), plugin["apiVersion"].raw(), plugin["interactiveMode"].raw()
    if version not in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
        raise plugin["apiVersion"].refuse(f"must be {_GROUP}/v1 or {_GROUP}/v1beta1")
    if mode == "Always":
        raise LeftToKubectl(f"the exec plugin {command} needs a terminal (interactiveMode: Always), and has none")
    if mode not in ("Never", "IfAvailable") and (mode or version.endswith("/v1")):
        raise plugin["interactiveMode"].refuse("must be Never, IfAvailable or Always")
    spec = {"interactive": False, **({"cluster": cluster} if flag(plugin["provideClusterInfo"]) else {})}
    variables = {
        **environment,
        **{entry["name"].required(): entry["value"].raw() for entry in plugin["env"].each()},
        "KUBERNETES_EXEC_INFO": json.dumps({"kind": "ExecCredential", "apiVersion": version, "spec": spec}),
    }
    try:
        output = _run([command, *(argument.raw() for argument in plugin["args"].each())], variables, seconds)
    except (OSError, ValueError) as error:
        hint = " ".join(plugin["installHint"].raw().split())
        raise CredentialError(f"cannot run the exec plugin {command}: {describe(error)}. {hint}".strip()) from None
    try:
        reply = json.loads(output)
    except (ValueError, RecursionError):
        reply = None
    if not isinstance(reply, dict) or (reply.get("kind"), reply.get("apiVersion")) != ("ExecCredential", version):
        raise CredentialError(f"the exec plugin {command} did not print an ExecCredential of {version}")
    return Field(reply, f"the output of {command}")["status"]


def _run(argv: list[str], variables: Mapping[str, str], seconds: float) -> bytes:
    # In a session of its own, so that a time-out ends its children too, and it cannot wait on the terminal.
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, env=variables, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            output, complaint = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            said = _end_of_stderr(error.stderr or b"")
            raise CredentialError(f"the exec plugin {argv[0]} gave no answer within {seconds:g} s{said}") from None
    if process.returncode:
        raise CredentialError(f"the exec plugin {argv[0]} exited with {process.returncode}{_end_of_stderr(complaint)}")
    return output


def _end_of_stderr(complaint: bytes) -> str:
    """It often says to log in again. Anything shaped like a secret is left out."""
    text = _MAY_BE_SECRET.sub("[hidden]", complaint[:65536].decode("utf-8", "replace"))
    words = "".join(filter(str.isprintable, " ".join(text.split())))[-300:]
    return f": {words}" if words else ""


@dataclass(frozen=True)
class Credential:
    source: str
    """`certificate`, `token`, `token file`, `exec plugin`, `oidc`, `password` or `none`."""
    authorization: str = field(default="", repr=False)
    pair: Pair | None = field(default=None, repr=False)
    expires: float | None = None

    def runs_out_before(self, moment: float) -> bool:
        """kubectl gets a new one from a plugin or an OIDC provider, so those never do."""
        return self.source not in ("exec plugin", "oidc") and self.expires is not None and self.expires < moment


class Credentials:
    """Holds the current credential, for any number of threads."""

    def __init__(self, user: Field, run_plugin: Callable[[], Field]) -> None:
        self._user, self._run_plugin = user, run_plugin
        self._lock = threading.Lock()
        self.latest: Credential | None = None
        self._renew_at = 0.0

    def current(self) -> Credential:
        with self._lock:
            if self.latest is None or time.time() >= self._renew_at:
                self.latest = self._obtain()
                left = float("inf") if self.latest.expires is None else self.latest.expires - time.time()
                self._renew_at = time.time() + max(left - _MARGIN, left / 2)
            return self.latest

    def replace(self, refused: Credential) -> bool:
        """Drop a credential that the server refused, and say whether there is another to try."""
        with self._lock:
            if self.latest is refused:
                self.latest = None
        return self.current() != refused

    def _obtain(self) -> Credential:
        user = self._user
        certificate, key = read_pem(user, "client-certificate"), read_pem(user, "client-key")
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


def _credential(source: str, token: str, pair: Pair | None, origin: Field, expires: float | None = None) -> Credential:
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


def _claim(token: str, name: str) -> str:
    """What a JWT says of itself. Other tokens say nothing."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        _, claims, _ = token.split(".")
        return str(json.loads(base64.urlsafe_b64decode(claims + "=="))[name])
    return ""


def _token_end(token: str) -> float | None:
    with contextlib.suppress(ValueError):
        end = float(_claim(token, "exp"))
        return end if 0 < end < 2**37 else None
    return None


def service_account_in(token: str) -> str | None:
    """Another issuer's subject need not be the name that the cluster knows its user by."""
    subject = _claim(token, "sub")
    return subject if subject.startswith("system:serviceaccount:") else None


def impersonation(user: Field) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user["as"].raw()), ("Impersonate-Uid", user["as-uid"].raw())]
    headers += [("Impersonate-Group", group.raw()) for group in user["as-groups"].each()]
    for key, values in user["as-user-extra"].entries().items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value.raw()) for value in values.each()]
    if not all(value.isprintable() for _, value in headers):
        raise user.refuse("impersonates a name with a character that HTTP cannot carry")
    return [(name, value) for name, value in headers if value]
