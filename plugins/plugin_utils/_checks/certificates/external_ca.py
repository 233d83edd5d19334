"""A CA that cannot sign itself here: an intermediate one, or one whose key no host has."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from ....module_utils._errors import InputError
from ..._base.rounds import Conversation
from ..._base.tbs_certificate import DAY, Revision, unfit_to_succeed
from ..._base.x509 import Certificate
from ..._cluster.cluster import Cluster, derived
from ..._cluster.requests import Request
from ..._repair.model import Remedy, Step
from ..finding import FixStep
from . import pki
from .authorities import (
    Authority,
    Holder,
    authorities,
    ca_expiry,
    files_on_servers,
    has_key,
    is_self_signed,
    lifetime,
    newest,
    own_signer,
)
from .repair_sans import Exchange


@dataclass(frozen=True)
class ExternalCa:
    """The CSR and the signed certificate lie beside the CA's file on one host."""

    cluster: Cluster
    authority: Authority
    holder: Holder

    @property
    def old(self) -> Certificate:
        return newest(self.cluster)[self.authority]

    @property
    def exchange(self) -> Exchange:
        path = self.holder.subject
        # A certificate that the CA follows in its file has an exchange of its own.
        if not self.holder.bundle[0].is_authority:
            path = f"{os.path.splitext(path)[0]}-issuer.crt"
        return Exchange(
            self.cluster, pki.Leaf(self.holder.place, path, "a CA", pki.Purpose.CLIENT, self.old), Revision()
        )

    @property
    def key_path(self) -> str | None:
        return self.holder.key_path if has_key(self.holder, self.authority) else None

    def answer(self) -> tuple[Certificate | None, str | None]:
        """The signed certificate, or why the file that should have it is refused."""
        try:
            chain = self.exchange.signed_chain()
        except InputError as error:
            return None, str(error)
        if chain and (why := unfit_to_succeed(chain[0], self.old, pki.clock(self.cluster))):
            return None, f"{self.exchange.answer_path} {why}"
        return (chain[0] if chain else None), None

    def _signing(self) -> FixStep:
        host, exchange, path = self.holder.place, self.exchange, self.holder.subject
        request, answer, own = (
            shlex.quote(os.path.basename(name)) for name in (exchange.request_path, exchange.answer_path, path)
        )
        command = f"openssl x509 -days {round(lifetime(self.cluster) / DAY)} -out {answer}"
        if self.key_path:
            return FixStep(
                f"Copy {exchange.request_path} from {host} to its CA, and have it signed with its extensions. With "
                f"OpenSSL 3, and the pair of {self.old.issuer} as parent.crt and parent.key, run this there.",
                f"{command} -req -copy_extensions copy -in {request} -CA parent.crt -CAkey parent.key",
            )
        if is_self_signed(self.old) and self.holder.bundle[0] == self.old:
            text = f"Copy {path} from {host} to where the CA's key is. With that as ca.key, run this there."
            return FixStep(text, f"{command} -in {own} -signkey ca.key")
        return FixStep(f"Have {self.old.issuer} issue it again, with the key, subject and extensions that {path} has.")

    def steps(self, repair: str) -> Iterator[FixStep]:
        """`repair` is the command that goes on from each state."""
        exchange, host = self.exchange, self.holder.place
        if self.key_path and not exchange.is_requested:
            yield FixStep(f"Write a certificate signing request, as {exchange.request_path} on {host}.", repair)
        yield self._signing()
        yield FixStep(f"Save the result as {exchange.answer_path} on {host}.")
        yield FixStep("Give it to every holder, and restart their readers.", repair)


@derived
def external_cas(cluster: Cluster) -> dict[Authority, ExternalCa]:
    """Of those that are about to end."""
    return {
        authority: ExternalCa(cluster, authority, holder)
        for authority, certificate in newest(cluster).items()
        if ca_expiry(cluster, certificate) and not own_signer(cluster, authority)
        for holder in files_on_servers(cluster, authority)[:1]
    }


def collect(cluster: Cluster) -> Iterator[Request]:
    for external in external_cas(cluster).values():
        for path in (external.exchange.request_path, external.exchange.answer_path):
            yield Request(external.holder.place, f"pem {path}", {"op": "pem", "path": path}, optional=True)


@dataclass(frozen=True)
class RequestRenewal(Remedy):
    identity: str

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        external = external_cas(cluster)[authorities(cluster)[self.identity]]
        return [(yield from external.exchange.write_request(external.key_path))]
