"""What a project brings to the race benchmark. Its SQL takes a race's values as %(name)s."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    # For onemoment: the example's action, with {parameter: the race's value} for it and for each context.
    action: str
    params: Mapping[str, str]
    reads: Mapping[str, Mapping[str, str]]
    # For the oracle, which is given plain rows and the race's values.
    rests_on: Callable[[dict, dict], object]  # What the agent and the customer relied on.
    is_allowed: Callable[[dict, dict], bool]
    # For the hand-written peers.
    writes: str
    versions: str  # Selects the version of each row that the writes update.
    rules: str  # A condition: every rule that can be said without knowing what the agent saw.
    facts: str  # Selects the values that the decision rests on.
    locks: str
    # For the benchmark.
    applied: str  # A condition: the write is in the data.
    # A second agent's values, and whether there is room for both writes.
    rival: Callable[[dict], tuple[dict, bool]] | None = None


@dataclass(frozen=True)
class Example:
    name: str
    first_customer: int
    fill: str  # Makes customers %(first)s to %(last)s, one for each race.
    table: str  # Whose row %(target)s every decision updates.
    rows: str  # Selects, as JSON, every row that has to do with the race's customer.
    values: Callable[..., dict]  # (customer, action, dice)
    decisions: tuple[Decision, ...]
    changes: Mapping[str, str]
    bound: tuple[str, ...] = ()
