"""A host's firmware: mounts its file systems, starts systemd, and cuts the power when the lab loses it.

It starts in fresh namespaces, and imports nothing of the lab because it leaves the machine's files behind.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

# What kubelet and kubespray insist on. They find these in ordinary files, mounted over the machine's read-only ones.
SYSCTLS = {
    "fs/inotify/max_user_instances": 8192,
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
# With these capabilities a host could change the machine's modules, clock, kernel log or security policy.
WITHHELD = ("sys_module", "sys_time", "sys_boot", "sys_rawio", "syslog", "mac_admin", "mac_override", "audit_control")
DEVICE_LINKS = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def mount_disk(disk, system, shared, programs):
    root = disk / "root"
    mount("--bind", root, root)
    for name in shared:
        layers = f"lowerdir={system}/{name},upperdir={disk}/{name}/upper,workdir={disk}/{name}/work"
        mount("-t", "overlay", "-o", layers, "system", root / name)
    mount("--bind", disk / "usr/local", root / "usr/local")
    mount("--bind", disk / "store", root / "var/lib/containerd")
    mount("--bind", "-o", "ro", programs, root / "opt/kubernetes/bin")
    for name in ("run", "dev"):
        mount("-t", "tmpfs", "-o", "mode=755", name, root / name)
    for name in ("run/lab/sysctl", "run/old", "dev/pts", "dev/shm"):
        (root / name).mkdir(parents=True)
    (root / "dev/shm").chmod(0o1777)


def make_devices(dev):
    for name, number in DEVICES.items():
        os.mknod(dev / name, 0o20666, os.makedev(*number))
        (dev / name).chmod(0o666)
    for name, target in DEVICE_LINKS.items():
        (dev / name).symlink_to(target)
    mount("-t", "devpts", "-o", "newinstance,ptmxmode=666,gid=5,mode=620", "devpts", dev / "pts")


def mount_kernel(root, hierarchies):
    # Only the network sysctls, which belong to this host's namespace, stay writable.
    sysctls = root / "proc/sys"
    mount("-t", "proc", "proc", root / "proc")
    mount("--bind", "-o", "ro", sysctls, sysctls)
    mount("--bind", sysctls / "net", sysctls / "net")
    mount("-o", "remount,bind,rw", sysctls / "net")
    if (trigger := root / "proc/sysrq-trigger").exists():
        mount("--bind", "-o", "ro", trigger, trigger)
    for key, value in SYSCTLS.items():
        stand_in = root / "run/lab/sysctl" / key.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        mount("--bind", stand_in, sysctls / key)
    (sysctls / "net/ipv4/ip_forward").write_text("1")

    mount("-t", "sysfs", "-o", "ro", "sysfs", root / "sys")
    top = root / "sys/fs/cgroup"
    mount("-t", "tmpfs", "-o", "mode=755", "cgroup", top)
    for name, controllers in hierarchies.items():
        (top / name).mkdir()
        mount(*(("-t", "cgroup", "-o", controllers) if controllers else ("-t", "cgroup2")), "cgroup", top / name)
        for controller in set(name.split(",")) - {name}:
            (top / controller).symlink_to(name)
    # Or systemd would mount the controllers that the machine has left alone.
    mount("-o", "remount,bind,ro", top)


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


def start_systemd():
    confined = ["--pdeathsig=KILL", "--bounding-set=" + ",".join(f"-{name}" for name in WITHHELD)]
    os.execve("/usr/bin/setpriv", ["setpriv", *confined, "/lib/systemd/systemd"], {"container": "apiwire-lab"})


def main(host, disk, system, shared, programs, live, power, stay_on, hierarchies):
    os.umask(0o022)
    disk, live = Path(disk), Path(live)
    ticks = while_powered(os.open(power, os.O_NONBLOCK | (os.O_RDWR if stay_on else os.O_RDONLY)))
    socket.sethostname(host)
    # The first child is PID 1 of the host. When it ends, the kernel ends every other process there.
    if first := os.fork():
        (live / f"{host}.pid").write_text(str(first))
        if not any(os.waitpid(first, os.WNOHANG)[0] for _ in ticks):
            os.kill(first, signal.SIGKILL)
        return
    if not any((live / f"{host}.wired").exists() for _ in ticks):
        return
    if host == "controller":
        for name in ("hosts", "resolv.conf"):
            mount("--bind", disk / "root/etc" / name, f"/etc/{name}")
        (live / "controller.ready").touch()
        for _ in ticks:
            pass
        return
    mount_disk(disk, system, shared, programs)
    make_devices(disk / "root/dev")
    mount_kernel(disk / "root", hierarchies)
    change_root(disk / "root")
    start_systemd()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
