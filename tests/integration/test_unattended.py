"""Runs with nobody watching: from cron into a real node_exporter and Prometheus, and under ansible-runner."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml
from lab import faults
from lab.collection import CHECKOUT
from lab.system import LabError, run, wait_for, write

EXAMPLE = CHECKOUT / "examples/monitoring"
PROGRAMS = Path(sys.executable).parent
ENDS = "apiwire_certificate_expiration_timestamp_seconds"


def as_cron(lab, directory):
    """The example's own line, with no more environment than cron gives and the lab needs. Returns the exit code."""
    *settings, entry = (line for line in (EXAMPLE / "apiwire.cron").read_text().splitlines() if line[0] != "#")
    environment = dict(line.replace("/opt/ansible/bin", str(PROGRAMS)).split("=", 1) for line in settings)
    environment.update({name: value for name, value in lab.ansible_environment().items() if "ANSIBLE_" in name})
    inventory = lab.inventory()
    inventory["all"]["vars"] = {**inventory["all"].get("vars", {}), **lab.patience}
    write(directory / "hosts", yaml.safe_dump(inventory))
    command = entry.split(None, 6)[6].replace("/srv/clusters/prod", str(directory))
    environment["HOME"] = str(directory)
    return subprocess.call(["/bin/sh", "-c", command], env=environment, stdin=subprocess.DEVNULL)


@contextlib.contextmanager
def running(log, *argv):
    with log.open("w") as output, subprocess.Popen(argv, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.kill()


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, path):
        try:
            with build_opener(ProxyHandler({})).open(f"http://{self.address}/api/v1/{path}", timeout=30) as reply:
                return json.load(reply)["data"]
        except OSError as error:
            raise LabError(str(error)) from None

    def query(self, expression):
        """Waits for a result, since on a busy machine a scrape may time out."""
        path = f"query?{urlencode({'query': expression})}"
        series = wait_for(expression, lambda: self.get(path)["result"], 120, 1)
        return [(entry["metric"], float(entry["value"][1])) for entry in series]

    def firing_once(self, scraped):
        """The alerts, from an evaluation of the rules that began after that expression held."""
        self.query(scraped)
        for _ in range(2):
            before = self.evaluated()
            wait_for("the rules to be evaluated", lambda before=before: self.evaluated() != before, pause=0.5)
        return [alert["labels"] for alert in self.get("alerts")["alerts"] if alert["state"] == "firing"]

    def evaluated(self):
        return self.get("rules")["groups"][0]["lastEvaluation"]


@contextlib.contextmanager
def monitoring(lab, directory, textfiles):
    exporter, server = (f"127.0.0.1:{lab.reserve_port()}" for _ in range(2))
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "500ms"},
        "rule_files": [str(EXAMPLE / "alerts.yml")],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter]}]}],
    }
    write(directory / "prometheus.yml", json.dumps(config))
    collector = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={textfiles}"]
    files = [f"--config.file={directory / 'prometheus.yml'}", f"--storage.tsdb.path={directory / 'data'}"]
    with (
        running(directory / "exporter.log", "prometheus-node-exporter", f"--web.listen-address={exporter}", *collector),
        running(directory / "prometheus.log", "prometheus", f"--web.listen-address={server}", *files),
    ):
        yield Prometheus(server)


def test_a_run_from_cron_raises_an_alert_on_a_broken_cluster_and_none_on_a_healthy_one(light, tmp_path):
    textfiles, home = tmp_path / "textfiles", tmp_path / "prod"
    metrics = home / "apiwire-report/metrics.prom"
    textfiles.mkdir()
    (textfiles / "apiwire-prod.prom").symlink_to(metrics)
    with monitoring(light, tmp_path, textfiles) as prometheus:
        assert as_cron(light, home) == 0, (home / "verify.log").read_text()
        assert prometheus.firing_once("apiwire_run_passed == 1") == []
        serving = light.path("cp1", "/etc/kubernetes/pki/apiserver.crt")
        end = run("openssl", "x509", "-noout", "-enddate", "-in", serving).partition("=")[2]
        ends = {labels.get("subject"): value for labels, value in prometheus.query(ENDS)}
        assert ends[str(serving)] == int(run("date", "+%s", "--date", end))

        faults.kube_proxy_on_first_node(light)
        assert as_cron(light, home) == 2, (home / "verify.log").read_text()
        (labels,) = wait_for("an alert", lambda: prometheus.firing_once("apiwire_run_passed == 0"))
        assert (labels["alertname"], labels["rule"]) == ("ApiwireErrorFound", "kube-proxy-server")
        assert labels["report_dir"] == str(metrics.parent)
        assert [value for _, value in prometheus.query("node_textfile_scrape_error")] == [0]
    run("promtool", "check", "metrics", input=metrics.read_text())


def test_the_alerts_that_wait_for_time_to_pass():
    run("promtool", "test", "rules", Path(__file__).with_name("data") / "alerts_test.yml")


def test_ansible_runner_gets_the_summary_of_a_run_that_fails_on_warnings(light, tmp_path):
    variables = {**light.patience, "apiwire_expiry_warning_days": 400, "apiwire_fail_on_warnings": True}
    write(tmp_path / "project/site.yml", "- import_playbook: apiwire.k8s.verify\n")
    write(tmp_path / "inventory/hosts.json", json.dumps(light.inventory()))
    write(tmp_path / "env/extravars", json.dumps(variables))
    environment = light.ansible_environment()
    environment["PATH"] = f"{PROGRAMS}:{environment['PATH']}"
    argv = [PROGRAMS / "ansible-runner", "run", tmp_path, "--playbook=site.yml", "--ident=nightly"]
    done = subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    events = [json.loads(path.read_text()) for path in tmp_path.glob("artifacts/nightly/job_events/*.json")]
    (stats,) = (event["event_data"] for event in events if event["event"] == "playbook_on_stats")
    summary = stats["artifact_data"]["apiwire_summary"]
    report = json.loads((tmp_path / "project/apiwire-report/report.json").read_text())
    assert (done.returncode, summary["passed"], summary["errors"], summary["unknown"]) == (2, False, 0, 0), done.stdout
    assert (summary["rules"], summary["warnings"]) == (["certificate-expiring"], len(report["findings"]))
    assert "certificate-expiring" in done.stdout
