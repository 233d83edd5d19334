"""Whether it is clear which endpoint is meant."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.intent import intent, is_alive
from ._model import ERROR, Finding, Layer, rule


@rule(Layer.INPUT)
def variables_can_work(cluster: Cluster) -> Iterator[Finding]:
    """These ids are the plan's, and are described with it."""
    for problem in cluster.context.declared.problems:
        fix = f"Change {problem['variable']}."
        yield Finding(problem["rule"], problem["severity"], problem["variable"], problem["message"], fix)


@rule(Layer.ENDPOINT, "endpoint-unclear", "endpoint-disputed")
def endpoint_is_settled(cluster: Cluster) -> Iterator[Finding]:
    meant, context = intent(cluster), cluster.context
    if meant.candidates and meant.endpoint:
        others = [str(address) for address in meant.candidates if address != meant.endpoint]
        alive = is_alive(cluster, meant.endpoint)
        state = "but other clients use" if alive else "which does not work. This cluster does answer at"
        yield Finding(
            "endpoint-unclear",
            ERROR,
            str(meant.endpoint),
            f"No variable declares the endpoint. {meant.source} gives {meant.endpoint}, {state} {', '.join(others)}.",
            f"Say which is meant, for example: {context.command('migrate' if alive else 'repair', endpoint=others[0])}",
            expected=" or ".join(map(str, meant.candidates)),
            found=str(meant.endpoint),
        )
    if meant.disputed:
        move = context.command("migrate", endpoint=str(meant.declared))
        yield Finding(
            "endpoint-disputed",
            ERROR,
            meant.source,
            f"{context.declared.source} gives {meant.declared}, but the cluster has {meant.recorded}, which works.",
            f"If the inventory is stale, correct it. To move: {move}",
            expected=str(meant.declared),
            found=str(meant.recorded),
        )
