"""Run a job that writes on a cluster in memory. Its nodes keep real journals, and fail where a test says so."""

import json
from dataclasses import dataclass

from ansible_collections.apiwire.k8s.plugins.module_utils._files import apply_edits
from ansible_collections.apiwire.k8s.plugins.module_utils._journal import Journal, digests, run_summaries
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.rounds import carry_out
from ansible_collections.apiwire.k8s.plugins.plugin_utils._checks.collect import collect
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine.replay import JOBS
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine.start import Play, start
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.outcome import as_report
from snapshots.pki import NOW
from snapshots.readings import survey

# By `op`, the argument that names the process which it restarts.
_RESTARTED = {"restart_service": "unit", "restart_static_pod": "process", "restart_own_pod": "daemonset"}


def summary(host, step):
    """One line for a step: its phase and host, its checks, its write, its restarts and its proofs."""
    checks, reload, prove = ([action["op"] for action in step[part]] for part in ("checks", "reload", "prove"))
    write = []
    if step["change"] or "undoes" in step:
        write = [f"{'write' if step['change'] else 'undo'}:{step['subject'].rpartition('/')[2]}"]
    return " ".join([step["undo"]["phase"], host, *checks, *write, *reload, *prove])


@dataclass
class Run:
    report: dict
    # Each request that writes, after its host.
    calls: list

    @property
    def steps(self):
        return [(host, step) for host, request in self.calls for step in request.get("steps", [])]

    @property
    def lines(self):
        return [summary(host, step) for host, step in self.steps]

    def actions(self, op):
        actions = (action for _, step in self.steps for part in ("checks", "reload", "prove") for action in step[part])
        return [action for action in actions if action["op"] == op]


class Nodes:
    def __init__(self, cluster, directory):
        self.cluster, self.directory = cluster, directory
        # By host, the lock that it holds.
        self.locks = {}
        # The next step whose summary starts with one of these fails, or gets no reply.
        self.failing, self.silent = [], []
        # Why the API would admit no new pod of a DaemonSet.
        self.pod_refusal = None
        cluster.answer("survey", self._survey).answer("journal", self._describe_run)
        cluster.answer("has_ended", {"ended": False}).answer("connections", {"connections": [], "addresses": []})

    def _converse(self, job, conversation, check, variables):
        groups, hosts, given, read = self.cluster._play()
        context, calls = start(job, Play(groups, hosts, hosts, hosts, [], check, True, 1), {**given, **variables}), []

        def answer(host, request, writes):
            request = json.loads(json.dumps(request))
            if writes:
                calls.append((host, request))
            return json.loads(json.dumps(self.apply(host, request) if writes else read(host, request["readings"])))

        return context, carry_out(conversation(context), answer), calls

    def run(self, job, check=False, **variables):
        context, outcome, calls = self._converse(job, JOBS[job].run, check, variables)
        return Run(as_report(context, outcome), calls)

    def collect(self, **variables):
        """The cluster as a repair sees it."""
        return self._converse("repair", collect, False, variables)[1]

    def journal(self, host, run_id):
        return Journal(str(self.directory / host), run_id)

    def _survey(self, cluster, host, request):
        runs = run_summaries(str(self.directory / host.name))
        return {**survey(cluster, host, request), "runs": runs, "lock": self.locks.get(host.name)}

    def _describe_run(self, _, host, request):
        journal = self.journal(host.name, request["run"])
        entries = [journal.entry(sequence) for sequence in journal.sequences()]
        return {
            "entries": [{**entry, "now": digests(self._read(host.name, entry["target"]))} for entry in entries],
            "damaged": [],
        }

    def _fields(self, target):
        for *keys, last in target["fields"]:
            parent = self.cluster.objects[target["object"]]
            for key in keys:
                parent = parent[key]
            yield parent, last

    def _read(self, host, target):
        if "file" in target:
            return [self.cluster[host].text(target["file"])]
        return [parent[key] for parent, key in self._fields(target)]

    def _write(self, host, target, content):
        if "file" in target:
            self.cluster.write(host, target["file"], content[0])
        else:
            for (parent, key), value in zip(self._fields(target), content, strict=True):
                parent[key] = value

    def _perform(self, host, step, journal):
        if "undoes" in step:
            entry = journal.entry(step["undoes"])
            self._write(host, entry["target"], entry["content"])
            journal.save(step["undoes"], {**entry, "state": "undone"})
        elif change := step["change"]:
            old = self._read(host, change["target"])
            assert digests(old) == (change.get("expect") or journal.entry(change["follows"])["after"])
            parts = zip(old, change["parts"], strict=True)
            new = [apply_edits(text, part["edits"]) if "edits" in part else part["value"] for text, part in parts]
            self._write(host, change["target"], new)
            entry = {key: step[key] for key in ("sequence", "title", "subject", "undo")}
            entry.update(target=change["target"], content=old, before=digests(old), after=digests(new), state="done")
            journal.save(step["sequence"], entry)
        for action in step["reload"]:
            if action["op"] in _RESTARTED:
                self.cluster.restart(host, action[_RESTARTED[action["op"]]])
            elif action["op"] == "reload_local_proxy":
                self.cluster.restart(host, "nginx" if "nginx" in action["path"] else "haproxy")

    def apply(self, host, request):
        run, results = request["run"], []
        if host in self.locks and self.locks[host]["token"] not in (run["token"], *run["breaks"]):
            return {"at": NOW, "steps": [], "error": "another run holds the lock"}
        self.locks[host] = {**run, "lapses_in": 90, "idle": False}
        journal = self.journal(host, run["id"])
        if "record" in request:
            journal.update_record(request["record"], request.get("work", {}))
        for step in request.get("steps", []):
            if _take(self.silent, summary(host, step)):
                return {"at": NOW, "error": "Connection timed out", "unreachable": True}
            if _take(self.failing, summary(host, step)):
                results.append({"sequence": step["sequence"], "changed": False, "error": "it failed"})
                return {"at": NOW, "steps": results, "error": "it failed"}
            self._perform(host, step, journal)
            results.append({"sequence": step["sequence"], "changed": step["undo"]["phase"] != "GATE"})
        if request.get("release"):
            del self.locks[host]
        refused = dict.fromkeys(request.get("admit", []), self.pod_refusal) if self.pod_refusal else {}
        return {"at": NOW, "steps": results, "refused": refused}


def _take(starts, line):
    start = next((start for start in starts if line.startswith(start)), None)
    if start:
        starts.remove(start)
    return bool(start)
