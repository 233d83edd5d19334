"""Steps, the remedies that give them, and the hooks by which features tell a run about their clients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, ClassVar, NamedTuple

from ...module_utils._journal import Action as NodeAction
from ...module_utils._steps import StepRequest
from .._base.address import Address
from .._base.rounds import Conversation
from .._cluster.cluster import Cluster
from .._cluster.edit_target import EditTarget, Rewrite

# An `Action` of module_utils/_journal.py, which lists its keys.
Action = Mapping[str, Any]


class Phase(IntEnum):
    """Widen, move, then narrow."""

    # A change of nodes' addresses. A run that was cut short has stored the numbers of the others.
    SAVE = -4
    PREPARE = -3
    ADDRESS = -2
    REJOIN = -1
    RENEW = 0
    # What lies between a client and the API servers: local proxies and /etc/hosts.
    ROUTE = 1
    WIDEN = 2
    GATE = 3
    # Kubelets go before pods, since a pod whose kubelet is cut off cannot be replaced.
    NODES = 4
    SHARED = 5
    PODS = 6
    # controlPlaneEndpoint goes last, so that a move that was cut short still shows where it came from.
    RECORD = 7
    EXTENSIONS = 8
    NARROW = 9


# Journals store these, so none may change or go.
STORED_PHASES = {
    Phase.SAVE: "SAVE",
    Phase.PREPARE: "PREPARE",
    Phase.ADDRESS: "ADDRESS",
    Phase.REJOIN: "REJOIN",
    Phase.RENEW: "RENEW",
    Phase.ROUTE: "ROUTE",
    Phase.WIDEN: "WIDEN",
    Phase.GATE: "GATE",
    Phase.NODES: "NODES",
    Phase.SHARED: "SHARED",
    Phase.PODS: "PODS",
    Phase.RECORD: "RECORD",
    Phase.EXTENSIONS: "EXTENSIONS",
    Phase.NARROW: "NARROW",
}


@dataclass(frozen=True)
class Reload:
    """How a running process comes to use a value."""

    checks: Sequence[Action] = ()
    actions: Sequence[Action] = ()
    proofs: Sequence[Action] = ()
    # What is restarted, for the operator.
    restarts: str | None = None


class Redirect(NamedTuple):
    """The servers that a client's or a proxy's file or object will have."""

    target: Mapping[str, Any]
    servers: Sequence[Address]


@dataclass(frozen=True)
class Step:
    phase: Phase
    # A host, or API.
    place: str
    title: str
    subject: str
    # The value that moves, for the diff. Never a key, a token or PEM.
    before: str | None = None
    after: str | None = None
    edit_target: EditTarget | None = None
    rewrite: Rewrite | None = None
    reload: Reload = Reload()
    # The same for the old value, after a failed proof or in a rollback.
    unload: Reload = Reload()
    # Whether a failed proof puts the old value back. Never set it for one that is known to be broken.
    restore: bool = True
    # Kept in the journal for a rollback, as `Remembered` in module_utils/_journal.py.
    remember: Mapping[str, Any] | None = None
    # In an outage no node can be proved alone, so all that have such steps in a phase go at once.
    together: bool = False
    # In a rollback, the sequence of the journal entry whose old content comes back.
    undoes: int | None = None
    redirect: Redirect | None = None
    # The operator has accepted that its process may not work afterwards.
    forced: bool = False


@dataclass(frozen=True)
class Scheduled:
    step: Step
    # With API resolved to the place that reaches it.
    place: str
    request: StepRequest


# Steps that run side by side, one call on each place.
Wave = list[Scheduled]
# A step, and its status in the report.
Attempt = tuple[Scheduled, str]


@dataclass(frozen=True)
class Gate:
    """Before a client on `host` moves to `address`, that must verify in full from there."""

    host: str
    address: Address
    server_name: str | None = None
    # The process that will connect, whose own route counts too.
    client: str | None = None


class Touches(Enum):
    SETTING = "a file or object that an installer writes"
    PROCESS = "a running process, and no file"
    OBJECT = "an object whose metadata names its owner"


class Remedy:
    """What would repair a finding. Subclasses are frozen dataclasses, so that equal ones are applied once."""

    touches: ClassVar[Touches] = Touches.SETTING
    # It changes what the others would be worked out from, so they wait for the run's next pass.
    goes_alone: ClassVar[bool] = False

    def obstacle(self, cluster: Cluster) -> str | None:
        """Why it is not safe now. The first gate, and a gap among the nodes, are judged here."""
        return None

    def gates(self, cluster: Cluster) -> list[Gate]:
        return []

    def steps(self, cluster: Cluster) -> list[Step]:
        raise NotImplementedError

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        """The steps, for a remedy that must first ask a node for something. It may only read."""
        yield from ()
        return self.steps(cluster)


@dataclass(frozen=True)
class SharedClient:
    """A client on every node that reads one object. The write and its proofs are on different nodes."""

    # As a journal entry's `client` has it.
    name: str
    # After a failure, the steps that take it back to its old value, if it should go back.
    restore: Callable[[Cluster, Sequence[Attempt]], list[Step]]
    # The steps that make it load the server that a rollback has put back, and whether they prove that it works.
    restart_after_undo: Callable[[Cluster, Address, bool], list[Step]]


@dataclass(frozen=True)
class Hooks:
    """What a run must know that no step carries. No field has a default, and no session starts without them."""

    # By client, the checks that it could restart. They are made at its gate, before any client has moved.
    restart_checks: Mapping[str, Sequence[NodeAction]]
    # Why a deleted pod would not be replaced.
    why_no_new_pod: Callable[[Cluster], str | None]
    # By host and file, the upstreams of each proxy that a client goes through.
    upstreams: Callable[[Cluster], Mapping[tuple[str, str], Sequence[Sequence[Address]]]]
    shared_clients: Sequence[SharedClient]
