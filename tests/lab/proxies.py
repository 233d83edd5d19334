"""Real proxies for the operator's side of a test: tinyproxy, microsocks, and haproxy to put TLS in front."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from .system import run, wait_for, write

USER, PASSWORD = "operator", "s3cret-Pr0xy"


@dataclass
class Proxy:
    address: str
    log: Path

    def url(self, scheme: str = "http", password: str | None = PASSWORD) -> str:
        return f"{scheme}://{f'{USER}:{password}@' if password else ''}{self.address}"

    def tunnels(self) -> int:
        """How many connections it has made for its clients."""
        text = self.log.read_text()
        return text.count("Established connection to") + text.count("connected to")


@contextlib.contextmanager
def serving(argv: Sequence[object], address: str, log: Path, prefix: Sequence[str] = ()) -> Iterator[Proxy]:
    """Run a program that listens on `address`. `prefix` must exec it, as `nsenter` does."""
    if not (program := shutil.which(str(argv[0])) or shutil.which(str(argv[0]), path="/usr/sbin")):
        pytest.skip(f"{argv[0]} is not installed")
    with open(log, "a") as output:
        words = [*prefix, program, *map(str, argv[1:])]
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        wait_for(f"{argv[0]} to listen", lambda: run(*prefix, "ss", "-Hltn", "src", address), pause=0.02)
        yield Proxy(address, log)
    finally:
        process.kill()
        process.wait()


def tinyproxy(directory: Path, host: str, port: int, prefix: Sequence[str] = ()):
    settings = [f"Listen {host}", f"Port {port}", "Timeout 60", "LogLevel Connect", f"BasicAuth {USER} {PASSWORD}"]
    write(directory / "tinyproxy.conf", "\n".join(settings) + "\n")
    argv = ["tinyproxy", "-d", "-c", directory / "tinyproxy.conf"]
    return serving(argv, f"{host}:{port}", directory / "tinyproxy.log", prefix)


def microsocks(directory: Path, host: str, port: int):
    argv = ["microsocks", "-i", host, "-p", port, "-u", USER, "-P", PASSWORD]
    return serving(argv, f"{host}:{port}", directory / "microsocks.log")


def tls_front(directory: Path, address: str, pem: str, backend: str):
    write(directory / "front.pem", pem, 0o600)
    lines = ["listen front", "mode tcp", f"bind {address} ssl crt {directory / 'front.pem'}", f"server b {backend}"]
    write(directory / "front.cfg", "\n  ".join(["global", "maxconn 50", *lines]) + "\n")
    return serving(["haproxy", "-db", "-f", directory / "front.cfg"], address, directory / "front.log")
