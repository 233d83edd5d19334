"""Powers the hosts on and off, wires them together, and runs commands on them.

The hosts share a bridge in the controller's network namespace, which has no link to the machine's own network.
"""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from ..system import LabError, in_parallel, run, wait_for
from .cgroups import Cgroups, hierarchies
from .layout import GUEST, NODE_ENV, SHARED, Layout


def parent_of(pid: int) -> int | None:
    """None for a process that has ended."""
    try:
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None


class Machines:
    """The hosts run for as long as some process holds the power FIFO open, so a killed test run leaves none behind.

    With `stay_on`, the hosts that this object boots hold it themselves.
    """

    def __init__(self, layout: Layout, stay_on: bool = False) -> None:
        self._layout, self._stay_on = layout, stay_on
        self.live = layout.directory / "live"  # what is true only until the power goes off
        self._cgroups = Cgroups(self.live / "cgroups")
        self._power = layout.directory / "power"
        self._plug: int | None = None

    def plug_in(self) -> None:
        if self._plug is None:
            with contextlib.suppress(FileExistsError):
                os.mkfifo(self._power, 0o600)
            self._plug = os.open(self._power, os.O_RDWR)

    def unplug(self) -> None:
        if self._plug is not None:
            os.close(self._plug)
            self._plug = None

    def has_power(self) -> bool:
        """Whether any process holds the FIFO."""
        reader = os.open(self._power, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return bool(os.read(reader, 1))
        except BlockingIOError:
            return True
        finally:
            os.close(reader)

    def pid(self, host: str) -> int | None:
        """The host's first process, as this machine numbers it."""
        try:
            pid = int((self.live / f"{host}.pid").read_text())
            return pid if os.fsencode(self.live) in Path(f"/proc/{parent_of(pid)}/cmdline").read_bytes() else None
        except (OSError, ValueError):
            return None

    def processes(self, host: str) -> dict[int, str]:
        """The names of the host's processes, by this machine's numbers."""
        names = {}
        for pid in self._cgroups.pids(host):
            with contextlib.suppress(OSError):
                names[pid] = Path(f"/proc/{pid}/comm").read_text().strip()
        return names

    def prefix(self, host: str) -> list[str]:
        """An argv prefix that runs a command on the host."""
        self._layout.number(host)
        if not (pid := self.pid(host)):
            raise LabError(f"{host} is powered off")
        enter = [*self._cgroups.prefix(host), "nsenter", "-t", str(pid), "-n", "-m", "-u"]
        if host == "controller":
            # Entering a mount namespace loses the working directory; the first shell left it in PWD.
            return [*enter, "env", "-S", "-C ${PWD} --"]
        return [*enter, "-i", "-p", "-C"]

    def run(self, host: str, *argv: object, input: str | None = None) -> str:
        return run(*argv, input=input, env=NODE_ENV, via=self.prefix(host))

    def boot_all(self) -> None:
        self.halt_all()
        self.live.mkdir()
        self.boot("controller")
        in_parallel(self.boot, self._layout.hosts[1:])

    def halt_all(self) -> None:
        self._cgroups.destroy()
        shutil.rmtree(self.live, ignore_errors=True)

    def boot(self, host: str) -> None:
        if self.pid(host):
            raise LabError(f"{host} is already on")
        self.plug_in()
        self._cgroups.create(host)
        spaces = ["--net", "--mount", "--uts"] + ["--ipc", "--cgroup", "--pid"] * (host != "controller")
        settings = {
            "host": host,
            "disk": str(self._layout.disk(host)),
            "system": str(self._layout.system),
            "shared": SHARED,
            "programs": str(self._layout.programs),
            "live": str(self.live),
            "power": str(self._power),
            "stay_on": self._stay_on,
            "hierarchies": {hierarchy.name: hierarchy.controllers for hierarchy in hierarchies()},
        }
        firmware = ["python3", "-IS", str(GUEST / "boot.py"), json.dumps(settings, ensure_ascii=False)]
        log = self.live / f"{host}.log"
        with open(log, "w") as output:
            argv = [*self._cgroups.prefix(host), "setsid", "--fork", "unshare", *spaces, *firmware]
            subprocess.run(argv, env=NODE_ENV, cwd="/", stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            wait_for(f"{host} to start", lambda: self.pid(host), 60, 0.05)
            self._wire(host)
            ready = self.live / "controller.ready"
            if host != "controller":
                ready = Path(f"/proc/{self.pid(host)}/root/run/sshd.pid")
            wait_for(f"{host} to boot", ready.exists, 60, 0.05)
        except LabError as error:
            raise LabError(f"{error}\n{log.read_text()[-2000:]}") from None

    def halt(self, host: str) -> None:
        """Pull the network cable first: a host that loses power sends no reset to its peers."""
        if self.pid(host):
            self._ip("controller", f"link del v-{host}")
        self._cgroups.destroy(host)
        for marker in ("pid", "wired"):
            (self.live / f"{host}.{marker}").unlink(missing_ok=True)

    def _wire(self, host: str) -> None:
        layout = self._layout
        mac, address = f"02:77:00:00:00:{layout.number(host):02x}", f"{layout.address(host)}/24"
        if host == "controller":
            self._ip(host, f"link add br0 address {mac} type bridge", f"addr add {address} dev br0", "link set br0 up")
        else:
            cable = f"link add v-{host} type veth peer name eth0 address {mac} netns {self.pid(host)}"
            self._ip("controller", cable, f"link set v-{host} master br0 up")
            routes = [f"route add {layout.pod_subnet(n)} via {layout.address(n)}" for n in layout.nodes if n != host]
            # The default route ends at the controller, which has nowhere to forward to.
            routes.append(f"route add default via {layout.address('controller')}")
            self._ip(host, f"addr add {address} dev eth0", "link set eth0 up", *routes)
        (self.live / f"{host}.wired").touch()

    def _ip(self, host: str, *commands: str) -> None:
        batch = "\n".join(["link set lo up", *commands])
        run("nsenter", "-t", self.pid(host), "-n", "ip", "-batch", "-", input=batch, env=NODE_ENV)
