"""A cluster, and the changes that a test can make. `hosts` is always one text, such as "w1" or "cp1 cp2"."""

import tempfile
import time
from pathlib import Path

from . import api, product, texts, wire
from .host import BOOTED, EDITED, RESTARTED, File, Host
from .pki import NOW
from .readings import READINGS

# The ConfigMaps that hold the endpoint, each with its namespace and key.
CONFIGMAPS = {
    "kubeadm-config": ("kube-system", "ClusterConfiguration"),
    "kube-proxy": ("kube-system", "kubeconfig.conf"),
    "cluster-info": ("kube-public", "kubeconfig"),
}


def timestamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class Cluster:
    def __init__(self):
        self.hosts = {}
        # Its admin.conf stands for the operator's kubeconfig.
        self.controller = Host(product.CONTROLLER, "192.0.2.250")
        self.dns = {"localhost": ["127.0.0.1"]}
        # By (IP, port), what answers there. `passing` is by host too, and is gone after the first round.
        self.routes, self.passing = {}, {}
        # By path: the API's objects, and the status and message of requests that fail.
        self.objects, self.failures = {}, {}
        # The names of the leases that nobody renews.
        self.stalled = set()
        self.variables = {}
        self.in_play = None
        self.readings = dict(READINGS)

    def __getitem__(self, name):
        return self.controller if name == "controller" else self.hosts[name]

    def _each(self, hosts):
        return list(self.hosts.values()) if hosts == "all" else [self[name] for name in hosts.split()]

    def then(self, change, *arguments, **keywords):
        """Apply a function of the cluster, so that a table's own changes can be chained too."""
        change(self, *arguments, **keywords)
        return self

    # The run

    def given(self, **variables):
        self.variables.update(variables)
        return self

    def limit(self, hosts):
        self.in_play = hosts.split()
        return self

    def api_only(self):
        """No inventory, and the operator's kubeconfig."""
        return self.limit("").given(apiwire_kubeconfig="/home/operator/.kube/config")

    def answer(self, op, reading):
        """Answer a kind of reading with this value, or with this function of the cluster, the host and the request."""
        self.readings[op] = reading if callable(reading) else lambda *_: reading
        return self

    # Hosts and their files

    def set(self, hosts, **fields):
        """Change fields of Host."""
        for host in self._each(hosts):
            _update(host, fields)
        return self

    def write(self, hosts, path, text="", changed=EDITED, **fields):
        """The keywords are fields of File."""
        for host in self._each(hosts):
            host.files[path] = File(text, changed, **fields)
        return self

    def write_pair(self, hosts, stem, pair, changed=EDITED):
        return self.write(hosts, f"{stem}.crt", pair.certificate, changed).write(
            hosts, f"{stem}.key", pair.key, changed
        )

    def replace(self, hosts, path, old, new, changed=EDITED):
        for host in self._each(hosts):
            assert old in host.text(path), f"{path} on {host.name} does not hold {old}"
            host.files[path] = File(host.text(path).replace(old, new), changed)
        return self

    def copy(self, hosts, source, target):
        for host in self._each(hosts):
            host.files[target] = File(host.text(source), EDITED)
        return self

    def remove(self, hosts, *paths):
        for host in self._each(hosts):
            for path in paths:
                del host.files[path]
        return self

    def point(self, hosts, client, server, restart=True):
        """Change the server in a client's kubeconfig."""
        for host in self._each(hosts):
            path = texts.KUBECONFIGS[client]
            host.files[path] = File(texts.with_server(host.text(path), server), EDITED)
            if restart and client in host.processes:
                self.restart(host.name, client)
        return self

    def flags(self, hosts, process, restart=True, changed=EDITED, **flags):
        """Change flags in a static pod's manifest, with `_` for `-`. None removes one."""
        path = texts.manifest_path(process)
        for host in self._each(hosts):
            text = host.text(path)
            merged = {**texts.manifest_flags(text), **{key.replace("_", "-"): value for key, value in flags.items()}}
            kept = {key: value for key, value in merged.items() if value is not None}
            host.files[path] = File(texts.manifest(texts.PODS[process], kept, texts.manifest_mounts(text)), changed)
        return self.restart(hosts, process) if restart else self

    # Processes

    def restart(self, hosts, process, at=RESTARTED):
        for host in self._each(hosts):
            host.start(process, at, self.configmap("kube-proxy"))
        return self

    def boot(self, hosts, *processes):
        for process in processes:
            self.restart(hosts, process, BOOTED)
        return self

    def stop(self, hosts, *processes):
        for host in self._each(hosts):
            for process in processes:
                del host.processes[process]
        return self

    def running(self, hosts, process, **fields):
        """Change fields of Process."""
        for host in self._each(hosts):
            _update(host.processes[process], fields)
        return self

    # The network

    def resolve(self, name, *addresses, on=None):
        for place in self._each(on) if on else [self]:
            place.dns[name] = list(addresses)
        return self

    def serve(self, address, *backends, on=None, passing=False):
        """What connections to an address meet in turn, from every host or from some.

        A backend is a wire.Answer, or an address to which the connection is passed on.
        """
        name, port = wire.split(address)
        for ip in wire.resolve(self, self.controller, name):
            if passing:
                for host in self._each(on or "all"):
                    self.passing.setdefault(host.name, {})[ip, port] = backends
            else:
                for place in self._each(on) if on else [self]:
                    place.routes[ip, port] = backends
        return self

    # The API

    def add(self, *items):
        self.objects.update({api.path_of(item): item for item in items})
        return self

    def delete(self, *paths):
        for path in paths:
            del self.objects[path]
        return self

    def fail(self, path, status, message="failed"):
        """Have requests for a path fail. The status 0 stands for no answer."""
        self.failures[path] = status, message
        return self

    def configmap(self, name):
        """The text that holds the endpoint."""
        namespace, key = CONFIGMAPS[name]
        return self.objects.get(f"/api/v1/namespaces/{namespace}/configmaps/{name}", {}).get("data", {}).get(key, "")

    def write_configmap(self, name, text):
        namespace, key = CONFIGMAPS[name]
        return self.add(api.resource("v1", "ConfigMap", f"{namespace}/{name}", data={key: text}))

    def point_configmap(self, name, server, restart=True):
        if name == "kubeadm-config":
            settings = {**texts.load(self.configmap(name))}
            settings.pop("controlPlaneEndpoint", None)
            return self.write_configmap(name, texts.kubeadm_config(server, **settings))
        self.write_configmap(name, texts.with_server(self.configmap(name), server))
        for host in self.hosts.values():
            if restart and name in host.processes:
                self.restart(host.name, name)
        return self

    def publish(self, *addresses, port=6443):
        """Set the endpoints of the `kubernetes` Service."""
        fields = {"endpoints": [{"addresses": [address]} for address in addresses], "ports": [{"port": port}]}
        return self.add(api.resource("discovery.k8s.io/v1", "EndpointSlice", "default/kubernetes", **fields))

    def lease(self, name, age=5, stalled=False):
        """A node's lease or a leader's, last renewed so many seconds ago."""
        namespace, duration = ("kube-node-lease", 40) if name in self.hosts else ("kube-system", 15)
        if stalled:
            self.stalled.add(name)
        spec = {"renewTime": timestamp(NOW - age), "leaseDurationSeconds": duration}
        return self.add(api.resource("coordination.k8s.io/v1", "Lease", f"{namespace}/{name}", spec=spec))

    # The result

    def _reply(self, place, specs):
        host = self.controller if place == product.CONTROLLER else self.hosts[place]
        about = {"at": NOW, "address": host.address}
        if host.unreachable:
            return {**about, "error": host.unreachable, "unreachable": True}
        readings = {}
        for name, spec in specs.items():
            try:
                readings[name] = self.readings[spec["op"]](self, host, spec)
            except product.ApiError as error:
                readings[name] = {"error": str(error)}
        self.passing.pop(place, None)
        return {**about, "readings": readings, "not_running": host.not_running, "node_address": host.node_address}

    def _play(self):
        groups = {}
        for host in self.hosts.values() if self.in_play != [] else ():
            for group in filter(None, ("all", host.group)):
                groups.setdefault(group, []).append(host.name)
        in_play = list(self.hosts) if self.in_play is None else self.in_play
        return groups, in_play or ["localhost"], self.variables, self._reply

    def verify(self):
        """The report."""
        return product.verify(*self._play())

    def snapshot(self):
        return product.snapshot(*self._play())

    def saved(self, *limits):
        """The snapshots of one run on each of these sets of hosts."""
        return Saved([self.limit(hosts).snapshot() for hosts in limits])


class Saved:
    def __init__(self, snapshots):
        self.snapshots = snapshots

    def verify(self):
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, f"{number}.json") for number in range(len(self.snapshots))]
            for path, text in zip(paths, self.snapshots, strict=True):
                path.write_text(text)
            return Cluster().given(apiwire_snapshots=list(map(str, paths))).verify()


def _update(target, fields):
    assert fields.keys() <= vars(target).keys(), f"{type(target).__name__} lacks one of {list(fields)}"
    vars(target).update(fields)
