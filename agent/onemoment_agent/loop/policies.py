"""What a model may do with each tool."""

from collections.abc import Collection, Mapping
from typing import Literal, get_args

from onemoment_agent.errors import AgentError
from onemoment_agent.replies import ToolSpec

Policy = Literal["allow", "approve", "sandbox", "deny"]

OTHER_WRITERS = "*"
_LOOSEST_FIRST: tuple[Policy, ...] = get_args(Policy)


def resolve(
    given: Mapping[str, Policy], specs: Collection[ToolSpec], own_tools: Collection[str]
) -> dict[str, Policy]:
    """A policy for every tool. "*" covers the actions and own tools that are not named."""
    names = [*(spec.name for spec in specs), *own_tools]
    for name, policy in given.items():
        # A misspelt name must not leave the tool that was meant allowed.
        if name != OTHER_WRITERS and name not in names:
            hint = f"Choose from: {', '.join(names)}."
            raise AgentError("unknown_tool", f'A policy names "{name}", which is no tool.', hint)
        if policy not in _LOOSEST_FIRST:
            hint = f"Choose from: {', '.join(_LOOSEST_FIRST)}."
            raise AgentError("unknown_policy", f'"{policy}" is no policy.', hint)
    others = given.get(OTHER_WRITERS, "allow")
    quoted = {spec.target for spec in specs if spec.kind == "quote"}
    policies: dict[str, Policy] = dict.fromkeys(own_tools, others)
    for spec in specs:
        policies[spec.name] = others if spec.kind == "action" else "allow"
        if spec.kind == "action" and spec.target in quoted:  # It cannot commit without a person's yes.
            policies[spec.name] = stricter(others, "approve")
    policies |= {name: policy for name, policy in given.items() if name != OTHER_WRITERS}
    for spec in specs:  # A tool that reads several contexts is no way round the policy of one.
        if spec.kind == "contexts":
            for other in specs:
                if other.kind == "context" and other.target in spec.contexts:
                    policies[spec.name] = stricter(policies[spec.name], policies[other.name])
    return policies


def stricter(first: Policy, second: Policy) -> Policy:
    return max(first, second, key=_LOOSEST_FIRST.index)
