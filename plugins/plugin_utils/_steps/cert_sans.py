"""Keep kubeadm's certSANs in step with the certificates, so that a later join or upgrade keeps their names."""

from __future__ import annotations

from collections.abc import Sequence

from .._cluster.cluster import Cluster
from .._cluster.held import Held, editing
from .._cluster.names import canonical_names, kubeadm_configs
from .._formats.kubeadm import change_sans
from .._topology.model import some
from .model import Phase, Step


def _step(held: Held, phase: Phase, add: list[str], remove: list[str]) -> Step:
    return Step(
        phase=phase,
        place=held.place,
        title=f"Add {some(add)} to certSANs" if add else f"Take {some(remove)} out of certSANs",
        subject=held.subject,
        before="\n".join(remove) or None,
        after="\n".join(add) or None,
        held=held,
        rewrite=editing(lambda text: change_sans(text, held.subject, add, remove)),
        remember={"added": add},
        # It goes before the certificates, so that a run that is cut short between the two leaves a finding.
        together=True,
    )


def record(cluster: Cluster, names: Sequence[str], phase: Phase) -> list[Step]:
    """Put names into certSANs when widening, and take them out when narrowing."""
    steps = []
    for held, config in kubeadm_configs(cluster):
        listed = canonical_names(config.cert_sans)
        add = [name for name in names if name not in listed and phase is Phase.WIDEN]
        remove = [name for name in names if name in listed and phase is Phase.NARROW]
        if add or remove:
            steps.append(_step(held, phase, add, remove))
    return steps
