"""Put steps in order, and turn them into requests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, cast

from ...module_utils._errors import StepError
from ...module_utils._files import apply_edits
from ...module_utils._journal import Action, Remembered, TargetSpec
from ...module_utils._steps import Change, Part, StepRequest
from .._base.rounds import API
from .._cluster.cluster import Cluster
from .model import STORED_PHASES, Phase, Reload, Scheduled, Step, Wave


def _batch_size(cluster: Cluster) -> int:
    size = cluster.settings.batch_size
    if isinstance(size, int):
        return size
    # Rounded as Ansible rounds `serial`: down, but never to none.
    return max(1, (len(cluster.nodes) - len(cluster.control_plane)) * int(size.rstrip("%")) // 100)


def _waves(cluster: Cluster, steps: list[Step]) -> Iterator[tuple[list[Step], bool]]:
    """The waves of one phase, and whether each is the canary."""
    if together := [step for step in steps if step.together]:
        yield together, False
    by_place: dict[str, list[Step]] = {}
    for step in steps:
        if not step.together:
            by_place.setdefault(step.place, []).append(step)
    alone = [node.name for node in cluster.control_plane if node.name in by_place]
    workers = [name for name, node in cluster.nodes.items() if name in by_place and not node.is_control_plane]
    size = _batch_size(cluster)
    # A worker is the cheapest place to learn that a change does harm, so the canary goes first.
    batches = [
        workers[:1],
        *([name] for name in alone),
        *(workers[at : at + size] for at in range(1, len(workers), size)),
    ]
    batches = [batch for batch in batches if batch]
    for number, batch in enumerate(batches):
        wave = [step for place in batch for step in by_place.pop(place)]
        yield wave, number == 0 and len(batches) > 1
    for rest in by_place.values():
        yield rest, False


def _distinct(steps: Iterable[Step]) -> list[Step]:
    """Two remedies may ask for the same restart or the same edit. Steps that only read alike are both kept."""
    alike: dict[object, list[Step]] = {}
    for step in steps:
        known = alike.setdefault((step.phase, step.place, step.title, step.subject), [])
        if all(_effect(step) != _effect(other) for other in known):
            known.append(step)
    return [step for known in alike.values() for step in known]


def _effect(step: Step) -> object:
    edits = step.rewrite(step.edit_target.content) if step.edit_target and step.rewrite else None
    return step.before, step.after, step.edit_target and step.edit_target.target, edits, step.reload


def _actions(actions: Iterable[Mapping[str, Any]]) -> list[Action]:
    return cast(list[Action], list(actions))


class _Requests:
    """Follows each place's content from step to step, since an edit is worked out on the text that it will meet."""

    def __init__(self, sequence: int) -> None:
        self.sequence = sequence
        self._written: dict[str, tuple[int, list[Any]]] = {}

    def _change(self, step: Step) -> Change | None:
        if not (step.edit_target and step.rewrite):
            return None
        key = repr((step.edit_target.place, step.edit_target.target))
        earlier, content = self._written.get(key, (None, step.edit_target.content))
        target, parts = cast(TargetSpec, step.edit_target.target), cast(list[Part], step.rewrite(content))
        new = [
            apply_edits(old, part["edits"]) if "edits" in part else part.get("value", old)
            for old, part in zip(content, parts, strict=True)
        ]
        self._written[key] = self.sequence, new
        if earlier:
            return {"target": target, "parts": parts, "follows": earlier}
        return {"target": target, "parts": parts, "expect": step.edit_target.digests}

    def make(self, step: Step) -> StepRequest:
        self.sequence += 1
        request: StepRequest = {
            "sequence": self.sequence,
            "title": step.title,
            "subject": step.subject,
            "checks": _actions(step.reload.checks),
            "change": self._change(step),
            "reload": _actions(step.reload.actions),
            "prove": _actions(step.reload.proofs),
            "restarts": step.reload.restarts,
            "restore": step.restore,
            "forced": step.forced,
            "undo": {
                "phase": STORED_PHASES[step.phase],
                "before": step.before,
                "after": step.after,
                "together": step.together,
                **cast(Remembered, step.remember or {}),
                "reload": _actions(step.unload.actions),
                "prove": _actions(step.unload.proofs),
                "checks": _actions(step.unload.checks),
                "restarts": step.unload.restarts,
            },
        }
        if step.undoes:
            request["undoes"] = step.undoes
        return request


def resolve(cluster: Cluster, place: str) -> str:
    if place == API and "via" not in cluster.snapshot.api:
        raise StepError("the API cannot be reached, so no object can be changed")
    return str(cluster.snapshot.api["via"]) if place == API else place


def schedule(cluster: Cluster, steps: Iterable[Step], last_sequence: int = 0) -> list[Wave]:
    return schedule_as_given(cluster, sorted(_distinct(steps), key=lambda step: step.phase), last_sequence)


def schedule_as_given(cluster: Cluster, steps: Iterable[Step], last_sequence: int) -> list[Wave]:
    """Keep the steps' order of phases, which a rollback has in reverse."""
    requests, waves, pause = _Requests(last_sequence), [], cluster.settings.canary_pause
    for phase, of_phase in groupby(steps, lambda step: step.phase):
        for wave, canary in _waves(cluster, list(of_phase)):
            if canary and pause and phase in (Phase.NODES, Phase.PODS):
                wait = Reload(actions=[{"op": "hold", "seconds": pause}])
                wave.append(Step(phase, wave[0].place, f"Pause for {pause} s after the canary", "", reload=wait))
            waves.append([Scheduled(step, resolve(cluster, step.place), requests.make(step)) for step in wave])
    return waves
