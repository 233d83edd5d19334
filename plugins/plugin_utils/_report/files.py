"""Write a run's reports."""

from __future__ import annotations

import json
import os
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._files import write_text
from ...module_utils._parallel import describe
from .._cluster.cluster import Cluster


def write_reports(directory: str, report: dict[str, Any], cluster: Cluster | None) -> None:
    try:
        os.makedirs(directory, exist_ok=True)
        write_text(os.path.join(directory, "report.json"), json.dumps(report, indent=1) + "\n", 0o644)
    except OSError as error:
        raise InputError(f"apiwire_report_dir: cannot write to {directory}: {describe(error)}") from None
