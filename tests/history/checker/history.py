"""All that a run records. Times are seconds on the machine's one clock."""

from dataclasses import dataclass, field


@dataclass
class Reading:
    card: int
    sent: float
    answered: float
    context: dict
    asked_for_now: bool = False


@dataclass
class Request:
    """One decision, however many times it was sent. A replay is another, with the same tag."""

    tag: str
    agent: str
    action: str
    card: int
    amount: int
    seen: dict  # The context whose receipt it used.
    sent: float
    replies: list = field(default_factory=list)  # (time, body)
    replay_of: "Request | None" = None

    @property
    def acknowledged(self):
        return min((at for at, body in self.replies if body["outcome"] == "committed"), default=float("inf"))


@dataclass
class History:
    seed: int
    readings: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    acknowledged: dict = field(default_factory=dict)  # Source xid -> when its writer saw it commit.
    faults: list = field(default_factory=list)
    source_log: list = field(default_factory=list)
    state_log: list = field(default_factory=list)  # The store's commits.
    ledger: dict = field(default_factory=dict)  # By action id; "seen" holds its receipt's sections.

    def makers(self):
        """For each tag, the request that was first told of a commit, or else the agent's own."""
        ranked = sorted(self.requests, key=lambda request: (request.acknowledged, request.sent), reverse=True)
        return {request.tag: request for request in ranked}
