"""The operator's kubeconfig, as the `access` job sees it from the controller."""

from .product import CONTROLLER, Play, access, as_report, carry_out, start
from .shapes import ADDRESSES, ENDPOINT

# The files that define the context's cluster and its user.
CLUSTER_FILE, USER_FILE = "/home/operator/.kube/config", "/home/operator/.kube/users"


class Operator:
    """A kubeconfig that works, in a cluster that has `endpoint`. The keywords replace fields of the reading."""

    def __init__(self, address=ENDPOINT, endpoint=ENDPOINT, **fields):
        published = {"endpoint": endpoint, "source": "kubeadm-config", "hosts": [ADDRESSES["cp1"], ADDRESSES["cp2"]]}
        self.reading = {
            "step": "",
            "detail": "",
            "route_works": True,
            "files": [CLUSTER_FILE, USER_FILE],
            "context": "default",
            "cluster_file": CLUSTER_FILE,
            "user_file": USER_FILE,
            "user_name": "admin",
            "user": "kubernetes-admin",
            "server": f"https://{address}",
            "address": address,
            "tls_server_name": None,
            "proxy": None,
            "proxy_source": None,
            "insecure": False,
            "published": published if endpoint and not fields.get("step") else None,
            "credential": "client certificate",
            "expires": "2028-01-01T00:00:00Z",
            "expired": False,
            "runs_out": False,
            **fields,
        }
        self.variables = {}
        self.other_route = {"error": "No route works."}

    def given(self, **variables):
        self.variables.update(variables)
        return self

    def also_at(self, address):
        """The search for a route that works ends at this address."""
        field = {"name": "cluster kubernetes server", "before": self.reading["server"], "after": f"https://{address}"}
        self.other_route = {"fields": [field]}
        return self

    def _reply(self, place, request, writes):
        assert (place, writes) == (CONTROLLER, False)
        return {"readings": {"access": self.reading}} if "readings" in request else self.other_route

    def verify(self):
        """The report of `access`."""
        hosts = ["localhost"]
        context = start("access", Play({}, hosts, hosts, hosts, [], False, True, 1), self.variables)
        return as_report(context, carry_out(access(context), self._reply))
