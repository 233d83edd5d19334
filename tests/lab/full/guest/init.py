"""A host's first process: builds its view of the file system, then keeps its services running.

It starts in fresh namespaces, and imports nothing of the lab because it leaves the machine's files behind.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

# What kubelet insists on. It finds these in ordinary files, mounted over the machine's read-only ones.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
# kmsg is a second null: the machine's kernel log is none of a node's business.
DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
    "kmsg": (1, 3),
}
DEVICE_LINKS = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def mount_disk(disk, programs):
    root = disk / "root"
    mount("--bind", root, root)
    layers = f"lowerdir=/usr,upperdir={disk}/usr/upper,workdir={disk}/usr/work"
    mount("-t", "overlay", "-o", layers, "usr", root / "usr")
    mount("--bind", disk / "usr/local", root / "usr/local")
    mount("--bind", disk / "store", root / "var/lib/containerd")
    mount("--bind", "-o", "ro", programs, root / "opt/kubernetes/bin")
    for name in ("run", "dev"):
        mount("-t", "tmpfs", "-o", "mode=755", name, root / name)
    for name in ("run/lab/sysctl", "run/sshd", "run/old", "dev/pts", "dev/shm"):
        (root / name).mkdir(parents=True)
    (root / "dev/shm").chmod(0o1777)


def make_devices(dev):
    for name, number in DEVICES.items():
        os.mknod(dev / name, 0o20666, os.makedev(*number))
        (dev / name).chmod(0o666)
    for name, target in DEVICE_LINKS.items():
        (dev / name).symlink_to(target)
    mount("-t", "devpts", "-o", "newinstance,ptmxmode=666", "devpts", dev / "pts")


def mount_kernel(root, hierarchies):
    # Only the network sysctls, which belong to this host's namespace, stay writable.
    sysctls = root / "proc/sys"
    mount("-t", "proc", "proc", root / "proc")
    mount("--bind", "-o", "ro", sysctls, sysctls)
    mount("--bind", sysctls / "net", sysctls / "net")
    mount("-o", "remount,bind,rw", sysctls / "net")
    for key, value in SYSCTLS.items():
        stand_in = root / "run/lab/sysctl" / key.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        mount("--bind", stand_in, sysctls / key)
    (sysctls / "net/ipv4/ip_forward").write_text("1")

    mount("-t", "sysfs", "-o", "ro", "sysfs", root / "sys")
    mount("-t", "tmpfs", "cgroup", root / "sys/fs/cgroup")
    for controllers in hierarchies:
        (root / "sys/fs/cgroup" / controllers).mkdir()
        mount("-t", "cgroup", "-o", controllers, "cgroup", root / "sys/fs/cgroup" / controllers)


def change_root(root):
    os.chdir(root)
    subprocess.run(["pivot_root", ".", "run/old"], check=True)
    os.chdir("/")
    subprocess.run(["umount", "-l", "/run/old"], check=True)
    mount("--make-rshared", "/")


def while_powered(power):
    """Tick until no process holds the FIFO open for writing."""
    while True:
        try:
            os.read(power, 1)
            return
        except BlockingIOError:
            yield
            time.sleep(0.2)


def supervise(ticks):
    """Reap orphans, and run each script in /etc/lab/services unless systemctl has stopped it."""
    running, next_try = {}, {}
    for _ in ticks:
        with contextlib.suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                if pid in running:
                    os.unlink(f"/run/lab/{running.pop(pid)}.pid")
        for name in set(os.listdir("/etc/lab/services")) - set(running.values()):
            if time.monotonic() >= next_try.get(name, 0) and not os.path.exists(f"/run/lab/{name}.off"):
                script = f"exec >>/var/log/{name}.log 2>&1; . /etc/lab/services/{name}"
                pid = os.posix_spawn(
                    "/bin/sh", ["sh", "-c", script], os.environ, setsid=True, setsigdef=[signal.SIGPIPE]
                )
                running[pid], next_try[name] = name, time.monotonic() + 1
                Path(f"/run/lab/{name}.pid").write_text(str(pid))


def main(host, disk, programs, live, power, stay_on, controllers):
    os.umask(0o022)
    disk, live = Path(disk), Path(live)
    ticks = while_powered(os.open(power, os.O_NONBLOCK | (os.O_RDWR if stay_on else os.O_RDONLY)))
    socket.sethostname(host)
    (live / f"{host}.pid").write_text(os.readlink("/proc/self"))  # /proc is still the machine's
    if not any((live / f"{host}.wired").exists() for _ in ticks):
        return
    if host == "controller":
        for name in ("hosts", "resolv.conf"):
            mount("--bind", disk / "root/etc" / name, f"/etc/{name}")
        (live / "controller.ready").touch()
        for _ in ticks:
            pass
        return
    mount_disk(disk, programs)
    make_devices(disk / "root/dev")
    mount_kernel(disk / "root", controllers)
    change_root(disk / "root")
    supervise(ticks)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
