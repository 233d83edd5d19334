"""Watch leases that look stale. Whether one is renewed does not depend on anyone's clock."""

from __future__ import annotations

import time
from typing import Any

from ._layout import Layout

PAUSE = 2


def watch_leases(layout: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    """Of `leases` (by list, then by name, the renewTime that was seen), those still the same after `seconds`."""
    api, waiting = layout.open_api(), dict(spec["leases"])
    deadline = time.monotonic() + spec["seconds"]
    while True:
        last = time.monotonic() > deadline
        for path, seen in waiting.items():
            if seen:
                now = {item["metadata"]["name"]: item.get("spec", {}).get("renewTime") for item in api.items(path)}
                waiting[path] = {name: renewed for name, renewed in seen.items() if now.get(name, "") == renewed}
        if last or not any(waiting.values()):
            return {"stale": {path: sorted(seen) for path, seen in waiting.items()}}
        time.sleep(PAUSE)
