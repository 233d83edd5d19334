"""Times the judging of many webhooks, on a snapshot of the light lab. Needs root.

    python tests/benchmarks/extensions.py [--webhooks 500] [--services 50]

Each Service has one pod, with its own CA and Secret. Times are CPU seconds, so other load on the machine is left out.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.collection import link_checkout


def build(network, webhooks, services):
    from lab.extensions import objects

    made = []
    for number in range(services):
        name, ca = f"hook{number}", objects.issue(f"CA {number}", ca=True)
        network.pod("many", name, {"app": name}, objects.issue(f"{name}.many.svc", ca))
        made.append(network.create(objects.service("many", name, {"app": name})))
        config = objects.webhook(name, objects.client_config("many", name, ca.pem))
        config["webhooks"] = [{**config["webhooks"][0], "name": f"n{n}.lab.test"} for n in range(webhooks // services)]
        network.create(config)
    for service in made:
        network.route(service, 1)


def measure(webhooks, services):
    from ansible_collections.apiwire.k8s.plugins.plugin_utils import _judge, _snapshot, _x509
    from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.cluster import Cluster
    from direct import job
    from lab.extensions.network import pod_network

    with pod_network() as network:
        build(network, webhooks, services)
        rounds = []
        run = job(network.lab, "verify", {"apiwire_timeout": 60}, before_round=rounds.append)
        saved = _snapshot.load_snapshot(str(run.report_dir / "snapshot.json"))
    for cached in (_x509._read_all, _x509.issued_by):
        cached.cache_clear()
    started = time.process_time()
    judgement = _judge.judge(Cluster(*saved))
    seconds = time.process_time() - started
    paths = sum(path.client == "apiserver" and path.status == "ok" for path in judgement.paths)
    print(f"{webhooks} webhooks behind {services} Services: {len(rounds)} rounds, judged in {seconds:.2f} s")
    print(f"{paths} paths are ok, and {len(judgement.failing)} findings fail")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--webhooks", type=int, default=500)
    parser.add_argument("--services", type=int, default=50)
    with tempfile.TemporaryDirectory(prefix="apiwire-collections-") as directory:
        sys.path.insert(0, str(link_checkout(Path(directory))))
        measure(**vars(parser.parse_args()))
