"""The forms in which the public modules return things."""

from __future__ import annotations

import time
from typing import Any

from .._certificates.x509 import Certificate
from .._cluster.cluster import Cluster


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def show_certificate(certificate: Certificate) -> dict[str, Any]:
    return {
        "subject": certificate.common_name,
        "issuer": certificate.issuer,
        "sans": list(certificate.names),
        "not_before": _moment(certificate.not_before),
        "not_after": _moment(certificate.not_after),
        "fingerprint": certificate.fingerprint,
    }


def show_api(cluster: Cluster) -> dict[str, str]:
    return {key: cluster.snapshot.api[key] for key in ("server", "identity")}
