"""python with_pydantic_ai.py PROVIDER:MODEL "Raise the limit of account 7 to 6000." """

import asyncio
import sys

from pydantic_ai import Agent

from onemoment_agent import AsyncClient, Toolbox
from onemoment_agent.adapters.pydantic_ai import tools


async def main(model: str, task: str) -> None:
    async with AsyncClient(agent="pydantic-example") as client:
        agent = Agent(
            model,
            instructions="You decide credit limits. If an action is refused, decide again.",
            tools=tools(await Toolbox.open(client)),
        )
        print((await agent.run(task)).output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
