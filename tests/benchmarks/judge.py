"""Times judging and reporting on a large cluster's snapshot.

    python tests/benchmarks/judge.py [--nodes 500 5000] [--webhooks 500] [--rounds 3] [--profile]

The snapshot is a real lab's, with real webhooks and a stale kube-proxy. One worker is then copied, each copy with its
own name, address, process and kubelet certificate. Each measurement is a new process that does all that `verify` does
with `apiwire_snapshots`: load, judge, and write the four files. The lab needs root.
"""

import argparse
import cProfile
import json
import pstats
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from lab.collection import link_checkout
from lab.system import run

_COLLECTIONS = tempfile.TemporaryDirectory(prefix="apiwire-collections-")
sys.path.insert(0, str(link_checkout(Path(_COLLECTIONS.name))))

from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster import snapshot as stored  # noqa: E402
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine import (  # noqa: E402
    replay,
    start,
    store,
)
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report import (  # noqa: E402
    files,
    outcome,
    terminal,
)

WEBHOOKS_PER_SERVICE = 5


def take_seed(directory, webhooks):
    """Save a lab's snapshot and its CA. The lab's code is imported here so that it does not count as memory."""
    import addons
    from direct import job
    from lab import faults
    from lab.extensions import objects
    from lab.extensions.network import pod_network

    with pod_network(workers=1) as network:
        lab, authority = network.lab, objects.issue("Webhooks' CA", ca=True)
        names = [f"hook{number}" for number in range(webhooks)]
        for name in names[::WEBHOOKS_PER_SERVICE]:
            network.pod("hooks", name, {"app": name}, objects.issue(f"{name}.hooks.svc", authority))
            network.route(network.create(objects.service("hooks", name, {"app": name})), 1)
        for number, name in enumerate(names):
            config = objects.client_config("hooks", names[number - number % WEBHOOKS_PER_SERVICE], authority.pem)
            network.create(objects.webhook(name, config))
        addons.apply(lab, addons.cilium(lab.endpoint))
        faults.kube_proxy_on_loopback(lab)
        job(lab, "verify", {"apiwire_report_dir": str(directory), "apiwire_timeout": 60})
        for name in ("ca.crt", "ca.key"):
            (directory / name).write_bytes(lab.path("cp1", f"/etc/kubernetes/pki/{name}").read_bytes())
        (directory / "root").write_text(str(lab.path("w1")))


def kubelet_certificate(like, name, key):
    subject = x509.Name.from_rfc4514_string(f"CN=system:node:{name},O=system:nodes")
    dates = like.not_valid_before_utc, like.not_valid_after_utc
    builder = x509.CertificateBuilder(like.issuer, subject, like.public_key(), x509.random_serial_number(), *dates)
    for extension in like.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode().strip()


def grow(seed, nodes, path):
    context, snapshot = stored.load_snapshot(str(seed / "snapshot.json"))
    key = serialization.load_pem_private_key((seed / "ca.key").read_bytes(), None)
    # As on real nodes, every worker keeps its files at the same paths.
    worker = json.dumps(snapshot.readings["w1"]).replace((seed / "root").read_text(), "")
    items = snapshot.objects["nodes"]["items"]
    item = json.dumps(next(one for one in items if one["metadata"]["name"] == "w1"))
    hosts = dict(context.hosts)
    for number in range(len(hosts), nodes):
        name, address = f"worker-{number:04}", f"127.1.{number // 250}.{number % 250 + 1}"
        readings = snapshot.readings[name] = json.loads(worker)
        survey = readings["survey"]
        survey.update(hostname=name, addresses=["127.0.0.1", address], time=survey["time"] + number / 1000)
        for file, found in survey["certificates"].items():
            if "kubelet-client" in file:
                like = x509.load_pem_x509_certificate(found["pem"].encode())
                found.update(pem=kubelet_certificate(like, name, key), digest=f"{number:064x}")
        snapshot.hosts[name], hosts[name] = {**snapshot.hosts["w1"], "address": address}, "worker"
        items.append(json.loads(re.sub(r"127\.0\.0\.\d+", address, item.replace('"w1"', f'"{name}"'))))
    path.write_text(stored.dump_snapshot(replace(context, hosts=hosts, listed=list(hosts)), snapshot))


def verify(path):
    directory = tempfile.mkdtemp(dir=path.parent)
    play = start.Play({}, ["localhost"], ["localhost"], ["localhost"], [], False, True, 1)
    variables = {"apiwire_snapshots": str(path), "apiwire_report_dir": f"{path}.report"}
    context, kept = start.start("verify", play, variables), store.Store(directory)
    kept.save_context(context)
    ended = replay.advance(kept)
    report = outcome.as_report(context, ended)
    terminal.render(report, directory)
    files.write_reports(context.settings.report_dir, report, ended.cluster)
    return report


def measure(path):
    began = time.perf_counter(), time.process_time()
    report = verify(path)
    wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    # getrusage would count what the parent held before the exec.
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    rules = sorted({finding["rule"] for finding in report["findings"]})
    print(json.dumps({"cpu": cpu, "wall": wall, "peak": peak, "nodes": len(report["nodes"]), "rules": rules}))


def compare(directory, options):
    if not (directory / "root").exists():
        take_seed(directory, options.webhooks)
    print("nodes  file MB  CPU s  wall s  peak MB  findings")
    for nodes in options.nodes:
        path = directory / f"{nodes}.json"
        grow(directory, nodes, path)
        rounds = [json.loads(run(sys.executable, __file__, "--measure", path)) for _ in range(options.rounds)]
        best = min(rounds, key=lambda one: one["cpu"])
        figures = f"{path.stat().st_size / 1e6:7.1f}  {best['cpu']:5.2f}  {best['wall']:6.2f}  {best['peak']:7.0f}"
        print(f"{best['nodes']:5}  {figures}  {', '.join(best['rules'])}", flush=True)
    if options.profile:
        with cProfile.Profile() as profile:
            verify(path)
        pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(70)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--webhooks", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--keep", type=Path, help="a directory that keeps the lab's snapshot and the reports")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure)
    with tempfile.TemporaryDirectory(prefix="apiwire-judge-") as directory:
        return compare((options.keep or Path(directory)).resolve(), options)


if __name__ == "__main__":
    main()
