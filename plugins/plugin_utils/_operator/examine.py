"""Follow a context step by step, from the name lookup to the user that the server takes it for."""

from __future__ import annotations

import contextlib
import ssl
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...module_utils._api import ApiError
from ...module_utils._errors import ApiwireError, InputError
from ...module_utils._parallel import describe, run_all
from .._address import canonical_host, covers
from .client import Client
from .dial import DialError
from .plugin import LeftToKubectl

# One connection meets one backend of a load balancer.
SAMPLES = 6
# The steps that a cluster entry decides. The others are the file itself, and those that the user entry decides.
ROUTE_STEPS = ("resolve", "connect", "proxy", "proxy-login", "tunnel", "tls", "certificate", "dates", "name")
_OUT_OF_DATE = (9, 10)  # OpenSSL's X509_V_ERR_CERT_NOT_YET_VALID and X509_V_ERR_CERT_HAS_EXPIRED


@dataclass(frozen=True)
class Verdict:
    step: str = ""
    """Where it failed. Empty if it works."""
    detail: str = ""
    names: list[str] = field(default_factory=list)
    """The names in every certificate that the trusted CA had signed."""
    verified: int = 0
    """How many of the sampled connections were verified in full."""
    user: str = ""

    @property
    def route_works(self) -> bool:
        """A server that verifies on some connections is the right one, with a backend that needs repair."""
        return self.step not in ROUTE_STEPS or self.verified > 0


def reach(client: Client, pair: tuple[str, str] | None = None) -> Verdict:
    """Make several handshakes, and send no request."""
    # Each of the steps has the time-out to itself.
    results = run_all([partial(_handshake, client, pair)] * SAMPLES, client.seconds * 5)
    verdicts = [one if isinstance(one, Verdict) else _failed(one) for one in results]
    failures = [one for one in verdicts if one.step]
    served = [set(one.names) for one in verdicts if one.names]
    worst = failures[0] if failures else verdicts[0]
    share = f" (on {len(failures)} of {SAMPLES} connections)" if 0 < len(failures) < SAMPLES else ""
    names = sorted(set.intersection(*served)) if served else []
    return Verdict(worst.step, worst.detail + share, names, SAMPLES - len(failures))


def _handshake(client: Client, pair: tuple[str, str] | None) -> Verdict:
    with client.connect(pair, check_name=False) as stream:
        if client.insecure or not isinstance(stream, ssl.SSLSocket):
            return Verdict()
        listed: Any = (stream.getpeercert() or {}).get("subjectAltName", ())
    names = [name for kind, text in listed if kind in ("DNS", "IP Address") and (name := _canonical(text))]
    if covers(names, _canonical(client.verified_name)):
        return Verdict(names=names)
    return Verdict("name", f"the certificate at {client.server.address} is not valid for {client.verified_name}", names)


def _canonical(name: str) -> str:
    with contextlib.suppress(InputError):
        return canonical_host(name)
    return ""


def _failed(error: Exception) -> Verdict:
    if isinstance(error, DialError):
        is_dated = error.step == "certificate" and getattr(error.__cause__, "verify_code", 0) in _OUT_OF_DATE
        return Verdict("dates" if is_dated else error.step, str(error))
    if isinstance(error, ApiError):
        return Verdict("authentication" if error.status in (401, 403) else "api", str(error))
    if isinstance(error, LeftToKubectl):
        return Verdict("unchecked", str(error))
    return Verdict("credential" if isinstance(error, ApiwireError) else "tls", describe(error))


def examine(client: Client) -> Verdict:
    """The route is judged first, so that a bad credential does not hide a bad address."""
    try:
        pair, refusal = client.credential().pair, None
    except ApiwireError as error:
        pair, refusal = None, error
    verdict = reach(client, pair)
    if verdict.step:
        return verdict
    try:
        if refusal:
            raise refusal
        return replace(verdict, user=_whoami(client))
    except ApiwireError as error:
        failure = _failed(error)
        if failure.step == "api" and not client.server.tls:
            return Verdict("tls", f"{failure.detail}; the server is dialled without TLS, as it lacks https://")
        return replace(verdict, step=failure.step, detail=failure.detail)


def _whoami(client: Client) -> str:
    api, review = client.api(), {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        # The server answers this and stores nothing.
        reply = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        return str(reply["status"]["userInfo"]["username"])
    except ApiError as error:
        if error.status not in (403, 404, 405):
            raise
    except (LookupError, TypeError):
        pass
    # Kubernetes before 1.28 cannot say who we are, but it shows /api only to a user whom it knows.
    if api.request("GET", "/api").get("kind") != "APIVersions":
        raise ApiError(f"{client.server} is not a Kubernetes API server")
    return ""
