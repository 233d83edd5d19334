"""A host's answers about virtual addresses, about who calls its API server, and about idle watches."""

from ansible_collections.apiwire.k8s.plugins.module_utils._network import holdings, keepalived_addresses

KEEPALIVED_CONF = "/etc/keepalived/keepalived.conf"


def virtual_addresses(cluster, host, spec, flags=("BROADCAST",)):
    """The host's own address has a subnet, and the rest are on a device with these flags."""
    own = {"local": host.address, "prefixlen": 64 if ":" in host.address else 24}
    more = [{"local": ip, "prefixlen": 128 if ":" in ip else 32} for ip in host.interfaces if ip != host.address]
    devices = [{"ifname": "eth0", "flags": flags, "addr_info": [own, *more]}]
    configured = keepalived_addresses(host.text(KEEPALIVED_CONF)).intersection(spec["addresses"])
    return {"held": holdings(devices, spec["addresses"]), "keepalived": sorted(configured)}


def idle_watches(spec, ended="finished", lasted=None, together=False):
    """`together` ends them all at the moment at which the first ends."""
    watches = [
        {"ended": ended, "began": delay, "lasted": (lasted or spec["idle"]) - (delay if together else 0)}
        for delay in spec["delays"]
    ]
    return {"through": watches, "direct": [{"ended": "finished", "began": 0, "lasted": spec["idle"]}]}


READINGS = {
    "virtual_addresses": virtual_addresses,
    "callers": lambda cluster, host, spec: {"open": {}, "ended": {}},
    "idle": lambda cluster, host, spec: idle_watches(spec),
}
