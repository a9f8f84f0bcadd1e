"""One agent reviews a card and hands its receipt to another, which acts on it.

python with_openai_agents.py MODEL "Raise the limit of account 7 to 6000."
"""

import asyncio
import sys

from agents import Agent, Runner

from onemoment_agent import AsyncClient, Toolbox
from onemoment_agent.adapters.openai_agents import handoff_with_receipt, tools


async def main(model: str, task: str) -> None:
    async with AsyncClient(agent="openai-example") as client:
        toolbox = await Toolbox.open(client, only=["credit_limit", "raise_limit"])
        named = {tool.name: tool for tool in tools(toolbox)}
        underwriter = Agent(
            name="underwriter",
            instructions="Set the limit if the context supports it. If refused, decide again.",
            model=model,
            tools=[named["raise_limit"]],
        )
        reviewer = Agent(
            name="reviewer",
            instructions="Read the card's context. Hand off to the underwriter if the request is sound.",
            model=model,
            tools=[named["credit_limit"]],
            handoffs=[handoff_with_receipt(underwriter, toolbox)],
        )
        print((await Runner.run(reviewer, task)).final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
