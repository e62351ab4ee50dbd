"""Calls the tools that its argument lists, with the protocol's own client, and prints the results."""

import asyncio
import json
import os
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client


async def main(program, calls):
    server = StdioServerParameters(command=program, args=["mcp"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        hello = await session.initialize()
        said = {
            "instructions": hello.instructions,
            "tools": [tool.name for tool in (await session.list_tools()).tools],
            "results": [],
        }
        for name, arguments in calls:
            result = await session.call_tool(name, arguments)
            said["results"].append([result.is_error, result.content[0].text])
    print(json.dumps(said))


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
