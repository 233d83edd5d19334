"""Nodes whose Python is missing, old, elsewhere, or under a strict OpenSSL policy."""

import sys

from lab.system import write

STRICT = """\
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = policy
[policy]
CipherString = DEFAULT:@SECLEVEL=3
"""
# Some Pythons put their own cipher list in place of the system's. This one is made to behave as Debian's and RHEL's do.
ODD_BUILD = """\
import ssl, time
del time.CLOCK_BOOTTIME
ssl.SSLContext.__init__ = lambda self, *_: self.set_ciphers("DEFAULT:@SECLEVEL=3")
"""
# A shell for a machine that has another /opt.
FLATCAR = """\
#!/bin/sh
exec unshare -rm sh -c 'mount --bind {opt} /opt && exec /bin/sh "$@"' sh "$@"
"""


def test_each_python_works_or_is_named(light, tmp_path):
    write(tmp_path / "openssl.cnf", STRICT)
    write(tmp_path / "sitecustomize.py", ODD_BUILD)
    settings = f"OPENSSL_CONF={tmp_path}/openssl.cnf PYTHONPATH={tmp_path}"
    write(tmp_path / "strict", f'#!/bin/sh\n{settings} exec {sys.executable} "$@"\n', 0o755)
    # ansible-core's own check reads this.
    write(tmp_path / "3.6/sitecustomize.py", "import sys\nsys.version_info = (3, 6, 15, 'final', 0)\n")
    write(tmp_path / "old", f'#!/bin/sh\nPYTHONPATH={tmp_path}/3.6 exec {sys.executable} "$@"\n', 0o755)
    write(tmp_path / "flatcar/sh", FLATCAR.format(opt=tmp_path / "opt"), 0o755)
    write(tmp_path / "opt/bin/python", f'#!/bin/sh\necho "$@" >>{tmp_path}/ran\nexec {sys.executable} "$@"\n', 0o755)
    own = {
        "cp1": {"ansible_python_interpreter": str(tmp_path / "strict")},
        "cp2": {
            "ansible_python_interpreter": "auto_silent",
            "ansible_interpreter_python_fallback": ["python-is-not-here"],
            "ansible_shell_executable": str(tmp_path / "flatcar/sh"),
        },
        "w1": {"ansible_python_interpreter": str(tmp_path / "absent")},
        "w2": {"ansible_python_interpreter": str(tmp_path / "old")},
    }
    inventory = light.inventory()
    for group in inventory["all"]["children"].values():
        for host, variables in group.get("hosts", {}).items():
            variables.update(own[host])
    run = light.playbook("verify", inventory=inventory)
    causes = {host: finding["cause"] for finding in run.findings() for host in finding["hosts"] or [None]}
    assert causes.keys() == {"w1", "w2"}, run.output
    assert (tmp_path / "ran").exists()
    assert "Python was not found" in causes["w1"]
    assert "Python is too old" in causes["w2"]
    assert all("Set ansible_python_interpreter" in cause for cause in causes.values())
