"""Run the rules over a cluster."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from .._base.rounds import API, CONTROLLER
from .._base.settings import Settings
from .._base.variables import VariableError
from .._cluster.cluster import Cluster
from .._cluster.servers import accepts
from .._cluster.snapshot import without_collector
from .._repair.model import Touches
from .addresses.rules import with_cause
from .collect import requests
from .finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, PathStatus, Rule, rule
from .registry import RULES

_CAUSE = "The snapshots lack this, which a single run of this release would have looked at."
_FIX = "Give every slice a control-plane node or apiwire_kubeconfig, or take one snapshot of the whole cluster."


@rule("snapshot-incomplete")
def snapshots_are_complete(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.settings.snapshots:
        return
    for request in requests(cluster):
        if request.optional:
            continue
        if request.place == API:
            # Without the API, its objects have a finding already.
            if "via" in cluster.snapshot.api and request.name not in cluster.snapshot.objects:
                yield Finding("snapshot-incomplete", UNKNOWN, request.spec["path"], _CAUSE, _FIX)
        elif cluster.reading(request.place, request.name) is None:
            hosts = [] if request.place == CONTROLLER else [request.place]
            subject = request.spec.get("server") or request.name
            yield Finding("snapshot-incomplete", UNKNOWN, subject, _CAUSE, _FIX, hosts)


_ALL_RULES = (*RULES, snapshots_are_complete)


@dataclass
class Judgement:
    findings: list[Finding] = field(default_factory=list)
    paths: list[PathStatus] = field(default_factory=list)
    out_of_scope: list[OutOfScope] = field(default_factory=list)

    @property
    def failing(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != WARNING and not finding.accepted]


def _apply(applied: Rule, cluster: Cluster) -> Iterable[Finding | PathStatus | OutOfScope]:
    try:
        yield from applied.check(cluster)
    except Exception as error:  # A cluster can hold anything. One rule's failure must not hide what the others found.
        cause = f"This check stopped at something that it did not expect: {type(error).__name__}: {error}"
        fix = "Report this, with snapshot.json attached."
        yield Finding("rule-failed", UNKNOWN, applied.check.__name__, cause, fix)


@without_collector()
def judge(cluster: Cluster, rules: Iterable[Rule] | None = None) -> Judgement:
    rules = _ALL_RULES if rules is None else rules
    return gather(cluster, (item for applied in rules for item in _apply(applied, cluster)))


def gather(cluster: Cluster, items: Iterable[Finding | PathStatus | OutOfScope]) -> Judgement:
    """Make one finding of each cause, mark those that the operator accepts, and put warnings last."""
    judgement = Judgement()
    alike: dict[object, list[Finding]] = {}
    left_out: dict[OutOfScope, list[str]] = {}
    items = list(items)
    causes = {item.rule for item in items if isinstance(item, Finding) and not _is_accepted(cluster, item)}
    for item in items:
        if isinstance(item, Finding) and item.follows_from in causes:
            item = OutOfScope(item.subject, f"It follows from {item.follows_from}.", item.hosts)
        if isinstance(item, PathStatus):
            judgement.paths.append(item)
        elif isinstance(item, OutOfScope):
            left_out.setdefault(replace(item, hosts=()), []).extend(item.hosts)
        else:
            item = with_cause(_for_owner(cluster, item), cluster, causes)
            item = replace(item, accepted=True) if _is_accepted(cluster, item) else item
            key = (item.rule, item.severity, item.subject, item.expected, item.found, item.cause, item.accepted)
            alike.setdefault(key, []).append(item)
    judgement.out_of_scope = [replace(gap, hosts=list(dict.fromkeys(hosts))) for gap, hosts in left_out.items()]
    merged = [_merge(cluster, findings) for findings in alike.values()]
    judgement.findings = sorted(merged, key=lambda finding: (finding.accepted, finding.severity == WARNING))
    return judgement


def _for_owner(cluster: Cluster, finding: Finding) -> Finding:
    """Where the installer owns the nodes, they are left alone, and its own way replaces a change to what it writes."""
    touched = {remedy.touches for remedy in finding.remedies}
    rebuild, owner = cluster.installed_by.rebuild, cluster.context.declared.owner
    if touched <= {Touches.OBJECT} or not rebuild:
        return finding
    if Touches.SETTING not in touched:
        return replace(finding, remedies=())
    steps = f"run {rebuild.command}"
    if any(word in finding.rule.split("-") for word in ("certificate", "san", "sans")):
        steps = f"give any missing name in {owner['names_setting'] if owner else rebuild.sans_setting}, and {steps}"
    lasting = f"{cluster.installer} would undo a patch, so repair makes none: {steps}."
    return replace(finding, remedies=(), fix=f"{finding.fix} {lasting}")


def _is_accepted(cluster: Cluster, finding: Finding) -> bool:
    ignored = cluster.settings.ignore
    if ignored and (finding.rule in ignored or f"{finding.rule}:{finding.subject}" in ignored):
        return True
    if ignored and finding.hosts and all(f"{finding.rule}:{host}" in ignored for host in finding.hosts):
        return True
    return finding.severity == UNKNOWN and accepts(cluster, finding.rule)


def _merge(cluster: Cluster, findings: list[Finding]) -> Finding:
    remedies = list(dict.fromkeys(remedy for finding in findings for remedy in finding.remedies))
    return replace(
        findings[0],
        hosts=list(dict.fromkeys(host for finding in findings for host in finding.hosts)),
        remedies=remedies,
        opt_in=findings[0].opt_in or findings[0].severity != ERROR,
        blocked=next(filter(None, (remedy.obstacle(cluster) for remedy in remedies)), None),
    )


def rule_ids() -> list[str]:
    return sorted({"rule-failed", *(name for known in _ALL_RULES for name in known.ids)})


def check_rule_names(settings: Settings, other_ids: Sequence[str]) -> None:
    """With a mistyped name, a repair would skip what was asked for, or change what was meant to be left alone."""
    ignored = [entry.partition(":")[0] for entry in settings.ignore]
    for variable, names, known in (
        ("apiwire_also_repair", settings.also_repair, rule_ids()),
        ("apiwire_ignore", ignored, [*rule_ids(), *other_ids]),
    ):
        for name in names:
            if name not in known:
                close = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, known, 1))
                raise VariableError(variable, f"names {name!r}, which is not a rule.{close}")
