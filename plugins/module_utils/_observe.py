"""Answer one request to read. Nothing here changes the node or the cluster.

A node compiles what it imports at every visit, which takes longer than the readings do. So what a healthy worker does
not need is imported where it is used, here and in the files that this one imports.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Mapping

from ._authorities import read_authorities
from ._etcd_settings import may_use_etcd
from ._layout import Layout
from ._parallel import LONGEST_READING, describe, run_all
from ._pod_network import read_pods
from ._probe import probe
from ._survey import connections_to, survey

# By the `op` of a request, whose other keys the function's own type describes.
Readings = Mapping[str, Callable[[Any, Any], Mapping[str, Any]]]


def _etcd(layout: Layout, spec: Mapping[str, Any]) -> Mapping[str, Any]:
    if not may_use_etcd(layout):
        return {}
    from ._etcd_survey import survey_etcd

    return survey_etcd(layout, spec)


# All that a healthy worker is asked.
_USUAL: Readings = {
    "survey": survey,
    "probe": lambda layout, spec: probe(spec, layout.seconds),
    "etcd": _etcd,
    "connections": connections_to,
    "pods": read_pods,
    "authorities": read_authorities,
}


def observe(layout: Layout, request: dict[str, Any], own: Readings | None = None) -> dict[str, Any]:
    """Take the request's named readings side by side. One that fails has an `error` and spoils no other."""
    specs, readings = request["readings"], {**_USUAL, **(own or {})}
    if any(spec["op"] not in readings for spec in specs.values()):
        from ._further_readings import FURTHER_READINGS

        readings.update(FURTHER_READINGS)
    seconds = LONGEST_READING + 60 + max((spec.get("idle", 0) for spec in specs.values()), default=0)
    results = run_all([partial(readings[spec["op"]], layout, spec) for spec in specs.values()], seconds)
    return {
        "readings": {
            name: {"error": describe(result)} if isinstance(result, Exception) else result
            for name, result in zip(specs, results)
        }
    }
