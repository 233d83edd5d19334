"""A run of ansible-playbook, and what it left behind."""

import contextlib
import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .system import LabError


class Run:
    """Starts at once, in a process group of its own. `rc` is None until it has ended."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], directory: Path, report_dir: Path) -> None:
        self.report_dir = report_dir
        self._log = directory / "output"
        with open(self._log, "w") as log:
            self._process = subprocess.Popen(
                argv, env=env, cwd=directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.pid = self._process.pid

    def __repr__(self) -> str:
        return f"<Run rc={self.rc} output={self._log}>"

    @property
    def rc(self) -> int | None:
        return self._process.poll()

    @property
    def output(self) -> str:
        """Standard output and error, so far."""
        return self._log.read_text(errors="replace")

    @property
    def changed(self) -> int:
        counts = re.findall(r" : ok=\d+ +changed=(\d+)", self.output.rpartition("PLAY RECAP")[2])
        if not counts:
            raise LabError(f"the run printed no recap:\n{self.output[-3000:]}")
        return sum(map(int, counts))

    @property
    def report(self) -> dict[str, Any]:
        path = self.report_dir / "report.json"
        if not path.exists():
            raise LabError(f"the run wrote no {path}:\n{self.output[-3000:]}")
        return json.loads(path.read_text())

    def findings(self, rule: str | None = None, severity: str | None = None) -> list[dict[str, Any]]:
        return [f for f in self.report["findings"] if rule in (None, f["rule"]) and severity in (None, f["severity"])]

    def wait(self, seconds: float = 900) -> "Run":
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise LabError(f"the run took over {seconds} s:\n{self.output[-3000:]}") from None
        finally:
            self.kill()
        return self

    def kill(self, signal_number: int = signal.SIGKILL) -> None:
        """Signal the whole process group, and wait for ansible-playbook to end."""
        if self.rc is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal_number)
            self._process.wait()
