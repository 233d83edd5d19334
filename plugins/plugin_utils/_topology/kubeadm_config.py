"""The documents of a kubeadm configuration, v1beta3 or v1beta4."""

from __future__ import annotations

from dataclasses import dataclass

from .._values import VariableError
from .documents import Document, read_documents
from .model import Variables

VARIABLE = "apiwire_kubeadm_config"
_GROUP = "kubeadm.k8s.io/"
_ABSENT = Document(VARIABLE)


@dataclass(frozen=True)
class Config:
    cluster: Document = _ABSENT
    init: Document = _ABSENT
    join: Document = _ABSENT

    def __bool__(self) -> bool:
        return bool(self.cluster or self.init or self.join)


def read_config(variables: Variables) -> Config:
    """A host's configuration, which is empty if it has none."""
    documents = read_documents(variables, VARIABLE)
    if documents is None:
        return Config()
    kinds: dict[str, Document] = {}
    for document in documents:
        version, kind = str(document.get("apiVersion")), str(document.get("kind"))
        if not version.startswith(_GROUP):
            continue
        if version not in (f"{_GROUP}v1beta3", f"{_GROUP}v1beta4"):
            raise VariableError(VARIABLE, f"uses {version}; run `kubeadm config migrate` on it")
        if kind in kinds:
            raise VariableError(VARIABLE, f"has more than one {kind}")
        kinds[kind] = document
    config = Config(*(kinds.get(f"{kind}Configuration", _ABSENT) for kind in ("Cluster", "Init", "Join")))
    if not config:
        raise VariableError(
            VARIABLE,
            "holds no ClusterConfiguration, InitConfiguration or JoinConfiguration; give a file's text, not its path",
        )
    return config
