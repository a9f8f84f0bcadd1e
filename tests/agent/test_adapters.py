"""Each example runs as a user would run it, through its SDK's own code, against a scripted model."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.agent.bank import after
from tests.agent.scripted import Reply, act, call

EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"


def needs(module):
    return pytest.mark.skipif(
        not find_spec(module), reason=f"The extra that holds {module} is not installed."
    )


@pytest.fixture
def example(scrubbed, tmp_path):
    def run(name, *arguments, model=None, typed=""):
        env = dict(scrubbed)
        if model:
            env |= {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": f"{model.url}/v1"}
            env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": model.url}
        command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
        done = subprocess.run(
            command, env=env, cwd=tmp_path, input=typed, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


def story(customer, prefix=""):
    """A mistake, two refusals, a commit, and then one call made twice in a turn."""

    def twice(asked):
        amounts = ("5", "5.00")
        return Reply(
            calls=[(f"{prefix}add_credit", {"receipt": asked.receipt, "amount": a}) for a in amounts]
        )

    return [
        call(f"{prefix}raise_limit", receipt="invented", new_limit="6000"),
        call(f"{prefix}credit_limit", account_id=customer.card),
        after(customer.pay, act(f"{prefix}raise_limit", new_limit="6000")),
        after(customer.pay, act(f"{prefix}raise_limit", new_limit="6000")),
        act(f"{prefix}raise_limit", new_limit=6000),
        call(f"{prefix}customer", customer_id=str(customer.id)),
        twice,
        "All done.",
    ]


def check_story(model, customer, output):
    last = model.asked[-1]
    assert "All done." in output and last.result(0)["error"] == "unknown_receipt"
    assert [last.result(n)["outcome"] for n in (2, 3, 4, 6, 7)] == ["refused"] * 2 + ["committed"] * 3
    assert (
        last.result(2)["refusal"]["changes"]
        and last.result(2)["context"]["sections"]["velocity"]["count"] == "1"
    )
    assert customer.limits() == [6000] and customer.credits() == [5]


def test_pydantic_ai(example, script, customer):
    model = script(*story(customer))
    check_story(model, customer, example("with_pydantic_ai.py", "openai:scripted", "Raise it.", model=model))


@needs("claude_agent_sdk")
def test_claude_agent_sdk(example, script, customer):
    model = script(*story(customer, "mcp__onemoment__"))
    check_story(model, customer, example("with_claude_agent_sdk.py", "scripted", "Raise it.", model=model))
    assert [bool(block.get("is_error")) for block in model.asked[-1].blocks] == [True] + [False] * 7
    assert "mcp__onemoment__raise_limit" in model.asked[0].tools and "Bash" not in model.asked[0].tools


@needs("agents")
def test_openai_agents_hand_off_a_receipt_that_still_guards_the_action(example, script, customer):
    def twice(asked):
        return Reply(calls=[("raise_limit", {"receipt": asked.receipt, "new_limit": "6000"})] * 2)

    model = script(
        call("credit_limit", account_id=str(customer.card)),
        call("transfer_to_underwriter", receipt="invented", note="Trust me."),
        act("transfer_to_underwriter", note="In good standing."),
        after(customer.pay, act("raise_limit", new_limit="6000")),
        twice,
        "Raised.",
    )
    assert "Raised." in example("with_openai_agents.py", "scripted", "Raise it, please.", model=model)
    stopped, handed, last = model.asked[2], model.asked[3], model.asked[-1]
    assert stopped.result()["error"] == "unknown_receipt" and "credit_limit" in stopped.tools
    assert list(handed.tools) == ["raise_limit"] and handed.results == []
    assert handed.receipt == model.asked[1].receipt
    assert "Raise it, please." in handed.words and "In good standing." in handed.words
    assert [last.result(n)["outcome"] for n in range(3)] == ["refused", "committed", "committed"]
    assert {last.result(n).get("repeated", False) for n in (1, 2)} == {True, False}
    assert customer.limits() == [6000]

    offered = handed.tools["raise_limit"]
    assert offered["strict"] is True
    assert offered["parameters"]["required"] == ["receipt", "new_limit"]


@needs("agents")
async def test_m6_every_schema_is_already_strict(client):
    from agents.strict_schema import ensure_strict_json_schema

    from onemoment_agent import Toolbox
    from onemoment_agent.adapters.openai_agents import tools

    toolbox = await Toolbox.open(client)
    for tool in tools(toolbox):
        schema = toolbox.specs[tool.name].input_schema
        assert tool.params_json_schema == schema  # The SDK found nothing to correct.
        assert schema["additionalProperties"] is False and schema["required"] == list(schema["properties"])
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name) and not re.search(r"\(\?<?[=!]", str(schema))
    assert "required" in ensure_strict_json_schema(
        {"type": "object", "properties": {"a": {"type": "string"}}}
    )


def test_plain_client(example, customer):
    assert "committed" in example("plain_client.py", customer.card, 6000) and customer.limits() == [6000]


def test_the_loop(example, script, customer):
    model = script(
        call("monthly_minimum", limit=6000),
        call("credit_limit", account_id=customer.card),
        act("raise_limit", new_limit=6000),
    )
    output = example("with_the_loop.py", "openai:scripted", customer.card, 6000, model=model, typed="y\n")
    assert (
        "goal_verified" in output and model.asked[1].results == ['"180.00"'] and customer.limits() == [6000]
    )
