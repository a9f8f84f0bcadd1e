"""python with_claude_agent_sdk.py MODEL "Raise the limit of account 7 to 6000." """

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

from onemoment_agent import AsyncClient, Toolbox
from onemoment_agent.adapters.claude_agent_sdk import SERVER_NAME, allowed_tools, server


async def main(model: str, task: str) -> None:
    async with AsyncClient(agent="claude-example") as client:
        toolbox = await Toolbox.open(client)
        options = ClaudeAgentOptions(
            model=model,
            system_prompt="You decide credit limits. If an action is refused, decide again.",
            mcp_servers={SERVER_NAME: server(toolbox)},
            allowed_tools=allowed_tools(toolbox),
            tools=[],  # No shell and no files.
            setting_sources=[],
            strict_mcp_config=True,
            max_turns=10,
        )
        async for message in query(prompt=task, options=options):
            if isinstance(message, ResultMessage):
                print(message.result)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
