"""Debian's keepalived on the nodes, which do not have it as they are built."""

from collections.abc import Sequence

from ..system import run, write
from . import units
from .cluster import FullLab
from .debian import unpacked

_PACKAGES = (
    *("keepalived", "libnl-3-200", "libnl-genl-3-200", "libsnmp40", "libglib2.0-0", "libperl5.36", "libsensors5"),
    "libpci3",
)
_PREFIX = "/opt/keepalived"
_UNIT = """\
[Service]
Environment=LD_LIBRARY_PATH={libraries}
ExecStart={prefix}/usr/sbin/keepalived --dont-fork --log-console --vrrp
[Install]
WantedBy=multi-user.target
"""
_CONFIG = """\
vrrp_instance api {{
    interface eth0
    virtual_router_id 51
    priority {priority}
    advert_int 1
    virtual_ipaddress {{
        {address}
    }}
}}
"""


def announce(lab: FullLab, address: str, nodes: Sequence[str] = ()) -> None:
    """Run it on these control-plane nodes, or on all. The first of them that runs holds the address."""
    files = unpacked("bookworm", _PACKAGES)
    libraries = ":".join(f"{_PREFIX}/{path.relative_to(files)}" for path in files.glob("**/lib/*-linux-gnu"))
    for node in nodes or lab.control_plane:
        number = lab.control_plane.index(node)
        run("cp", "-a", files, lab.path(node, _PREFIX))
        write(lab.path(node, f"{units.UNITS}/keepalived.service"), _UNIT.format(libraries=libraries, prefix=_PREFIX))
        write(lab.path(node, "/etc/keepalived/keepalived.conf"), _CONFIG.format(priority=200 - number, address=address))
        lab.run(node, "systemctl", "enable", "--now", "keepalived")


def holders(lab: FullLab, address: str) -> list[str]:
    return [node for node in lab.control_plane if lab.run(node, "ip", "-o", "address", "show", "to", address)]
