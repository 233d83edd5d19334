"""Find, stop and prove a static pod's container, on real processes that have the kubelet's mounts."""

import subprocess
import sys

from lab.collection import CHECKOUT

SCENE = """
import pathlib, signal, subprocess, time
from plugins.module_utils import _static_pods as pods
from plugins.module_utils._errors import StepError
from plugins.module_utils._layout import Layout

here = pathlib.Path.cwd()
conf, mount = here / "admin.conf", here / "mounted conf"
layout = Layout({"kubernetes_dir": str(here)})
spec = {"pod": "vip", "container": "vip", "mount": str(mount), "path": str(conf), "grace": 1}


def start(uid, name, script=":"):
    log = here / f"pods/{uid}/containers/{name}/0a1b2c3d"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    mounts = f"mount --bind {log} termination-log && mount --bind {conf} '{mount}'"
    command = ["unshare", "-m", "sh", "-c", f"{mounts} && {script} && echo && exec sleep 600"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def lasts():
    try:
        pods.static_container_lasts(layout, {**spec, "since": time.time()})
    except StepError:
        return False
    return True


for path in (conf, mount, here / "termination-log"):
    path.write_text("old")
stubborn = start("a" * 32, "vip", "trap '' TERM")
others = [start("b" * 32, "other"), start("0a1b2c3d-0000-0000-0000-000000000000", "vip")]
assert [found.pid for found in pods.static_containers(layout)] == [stubborn.pid, others[0].pid]

time.sleep(0.1)
(here / "new").write_text("new")
(here / "new").rename(conf)
assert pathlib.Path(f"/proc/{stubborn.pid}/root{mount}").read_text() == "old"
pods.LASTS = 0
assert not lasts()
pods.restart_static_container(layout, spec)
assert stubborn.wait(60) == -signal.SIGKILL
assert not lasts()

fresh = start("a" * 32, "vip")
assert pathlib.Path(f"/proc/{fresh.pid}/root{mount}").read_text() == "new"
assert lasts()
pods.LASTS = 3600
assert not lasts()
pods.restart_static_container(layout, spec)
assert [process.poll() for process in (fresh, *others)] == [None] * 3
"""


def test_only_the_static_pods_old_container_is_stopped_and_only_a_new_one_that_lasts_is_proof(tmp_path):
    alone = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    command = [*alone, "env", f"PYTHONPATH={CHECKOUT}", sys.executable, "-B", "-c", SCENE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
