"""A change of names where no node has the CA's key: write a request, and take the answer on a later run."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._errors import InputError
from ...module_utils._files import digest
from .._certificates.drafts import Revision, draft_request, finish_request, is_request, unfit_to_serve
from .._certificates.x509 import Certificate, read_certificates
from .._cluster import pki
from .._cluster.cluster import Cluster
from .._cluster.held import Held
from .._cluster.pki import Leaf
from .._rounds import Conversation
from .issue import signatures
from .model import Phase, Step


@dataclass(frozen=True)
class Exchange:
    """The two files beside one certificate. The request has the name that `kubeadm certs generate-csr` gives it."""

    cluster: Cluster
    leaf: Leaf
    revision: Revision

    @property
    def request_path(self) -> str:
        return pki.request_path(self.leaf)

    @property
    def answer_path(self) -> str:
        return pki.answer_path(self.leaf)

    def _file(self, path: str) -> dict[str, str]:
        return self.cluster.reading(self.leaf.host, f"pem {path}") or {"error": "it was not read"}

    def _held(self, path: str) -> Held:
        found = self._file(path)
        return Held(self.leaf.host, path, {"file": path}, [found.get("pem")], [found.get("digest") or digest(None)])

    @property
    def is_requested(self) -> bool:
        draft = draft_request(self.leaf.certificate, self.revision)
        return is_request(self._file(self.request_path).get("pem", ""), draft)

    def _chain(self) -> tuple[Certificate, ...]:
        found = self._file(self.answer_path)
        if "error" in found:
            raise InputError(f"{self.answer_path} cannot be read: {found['error']}")
        return read_certificates(found["pem"], self.answer_path) if "pem" in found else ()

    def _present(self) -> tuple[Certificate, ...]:
        return self.cluster.nodes[self.leaf.host].certificates[self.leaf.path][1:]

    def waiting(self) -> str | None:
        """What the operator must do, unless a good answer is there."""
        cluster, fault = self.cluster, ""
        try:
            if chain := self._chain():
                old, now = self.leaf.certificate, min(cluster.now, cluster.nodes[self.leaf.host].survey["time"])
                why = unfit_to_serve([*chain, *self._present()], old, self.revision, cluster.authority, now)
                if not why:
                    return None
                fault = f"{self.answer_path} {why}; "
        except InputError as error:
            fault = f"{error}; "
        request = self.request_path + ("" if self.is_requested else ", which a real run writes,")
        return f"on {self.leaf.host}, {fault}have the CA sign {request} and save the result as {self.answer_path}"

    def answer(self) -> str:
        """What takes the old certificate's place. Any chain that follows it in its file stays."""
        leaf, *chain = self._chain()
        return "".join(one.pem for one in [leaf, *chain] if one not in self._present())

    def write_request(self) -> Conversation[Step]:
        pem, draft = None, draft_request(self.leaf.certificate, self.revision)
        if not self.cluster.context.check_mode:
            key_path = pki.about(self.cluster, self.leaf)["key_path"]
            (signature,) = yield from signatures([(self.leaf.host, key_path, draft)])
            pem = finish_request(draft, signature)
        return Step(
            Phase.WIDEN,
            self.leaf.host,
            "Write a certificate signing request",
            self.request_path,
            after="\n".join(self.revision.names(self.leaf.certificate)),
            held=self._held(self.request_path),
            rewrite=lambda _: [{"value": pem}],
            together=True,
        )

    def tidy(self, phase: Phase) -> list[Step]:
        """Left behind, the two files would be taken for part of the next exchange."""
        paths = [self.answer_path, *[self.request_path] * self.is_requested]
        title = "Remove a file that has served its purpose"
        return [
            Step(phase, self.leaf.host, title, path, held=self._held(path), rewrite=lambda _: [{"value": None}])
            for path in paths
        ]
