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
    """One decision, however many times it was sent."""

    tag: str
    agent: str
    action: str
    card: int
    amount: int
    seen: dict  # The context whose receipt it used.
    sent: float
    replies: list = field(default_factory=list)  # (time, body)

    @property
    def acknowledged(self):
        return min((at for at, body in self.replies if body["outcome"] == "committed"), default=float("inf"))


@dataclass
class History:
    seed: int
    readings: list = field(default_factory=list)
    requests: dict = field(default_factory=dict)  # By tag.
    acknowledged: dict = field(default_factory=dict)  # Source xid -> when its writer saw it commit.
    faults: list = field(default_factory=list)
    source_log: list = field(default_factory=list)
    state_log: list = field(default_factory=list)  # The store's commits.
    ledger: dict = field(default_factory=dict)  # By action id; "seen" holds its receipt's sections.
