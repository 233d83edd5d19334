"""Runs a static pod's command as a plain process."""

import shutil
import subprocess
import threading
from pathlib import Path

import yaml

# Nothing outlives a test run that is killed.
_DIE_WITH_PARENT = [_setpriv, "--pdeathsig", "KILL"] if (_setpriv := shutil.which("setpriv")) else []


class StaticPod:
    """Like a kubelet, starts the process again when it exits. Unlike one, reads the manifest only then."""

    def __init__(self, manifest: Path, programs: Path, log: Path) -> None:
        self.log = log
        self._manifest, self._programs = manifest, programs
        self._command: list[str] = []
        self._env: dict[str, str] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._keeper: threading.Thread | None = None
        self._stopping = threading.Event()
        self._lock = threading.Lock()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.poll() is None else None

    def is_current(self) -> bool:
        """Whether it runs, and with the command that its manifest holds now."""
        return self.pid is not None and (self._command, self._env) == self._read()

    def start(self) -> None:
        if not self._keeper:
            self._stopping.clear()
            self._keeper = threading.Thread(target=self._keep_running, daemon=True)
            self._keeper.start()

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            if self._process:
                self._process.kill()
        if self._keeper:
            self._keeper.join()
        self._keeper = None

    def _read(self) -> tuple[list[str], dict[str, str]]:
        container = yaml.safe_load(self._manifest.read_text())["spec"]["containers"][0]
        return container["command"], {one["name"]: one["value"] for one in container.get("env", []) if "value" in one}

    def _keep_running(self) -> None:
        while True:
            with self._lock, open(self.log, "a") as log:
                if self._stopping.is_set():
                    return
                self._command, self._env = self._read()
                program, *flags = self._command
                argv = [*_DIE_WITH_PARENT, str(self._programs / program), *flags]
                self._process = subprocess.Popen(
                    argv, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            self._process.wait()
            self._stopping.wait(0.5)
