"""A scripted agent on the Agent Client Protocol's own SDK. Each turn takes a line of $S/turns."""

import asyncio
import os
import subprocess
from pathlib import Path

from acp import RequestError, run_agent, schema

SCRATCH = Path(os.environ["S"])
MODEL = schema.SessionConfigOptionSelect(
    type="select",
    id="brain",
    name="Model",
    category="model",
    current_value="small",
    options=[schema.SessionConfigSelectOption(value="large", name="Large")],
)


def note(line):
    with (SCRATCH / "heard").open("a") as heard:
        print(line, file=heard)


def text(words):
    return schema.TextContentBlock(type="text", text=words)


class Scripted:
    def on_connect(self, client):
        self.client = client
        self.cancelled = asyncio.Event()

    async def initialize(self, protocol_version, **_):
        can = schema.AgentCapabilities(load_session=True)
        return schema.InitializeResponse(protocol_version=1, agent_capabilities=can)

    async def new_session(self, cwd, mcp_servers, **_):
        note("new")
        (SCRATCH / "servers").write_text(repr(mcp_servers))
        self.cwd = cwd
        (SCRATCH / "session").write_text("0")
        return schema.NewSessionResponse(session_id="one", config_options=[MODEL])

    async def load_session(self, cwd, session_id, **_):
        note(f"load {session_id}")
        if not (SCRATCH / "session").exists():
            raise RequestError.resource_not_found()
        self.cwd = cwd
        await self.say("replayed\n")
        return schema.LoadSessionResponse(config_options=[MODEL])

    async def set_config_option(self, config_id, session_id, value, **_):
        note(f"{config_id} {value}")
        return schema.SetSessionConfigOptionResponse(config_options=[MODEL])

    async def cancel(self, session_id, **_):
        note("cancel")
        self.cancelled.set()

    async def send(self, update):
        await self.client.session_update(session_id="one", update=update)

    async def say(self, words):
        kind = "agent_message_chunk"
        await self.send(
            schema.AgentMessageChunk(session_update=kind, content=text(words))
        )

    async def prompt(self, session_id, prompt, **_):
        (SCRATCH / "prompt").write_text(prompt[0].text)
        turn, *later = (SCRATCH / "turns").read_text().splitlines()
        (SCRATCH / "turns").write_text("\n".join(later))
        if turn == "logged out":
            raise RequestError.auth_required()
        if turn == "limited":
            raise RequestError(429, "Slow down")
        if turn == "crash":
            os._exit(0)
        if turn == "hang":
            await self.cancelled.wait()
            return schema.PromptResponse(stop_reason="cancelled")
        for piece in ["I will ", "run it."]:
            await self.say(piece)
        await self.run(turn)

        turns = int((SCRATCH / "session").read_text() or 0) + 1
        if (SCRATCH / "forget").exists():
            (SCRATCH / "session").unlink()
        else:
            (SCRATCH / "session").write_text(str(turns))
        cost = schema.Cost(amount=0.25 * turns, currency="USD")
        await self.send(
            schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost)
        )
        # The cost is that of the session so far, and the tokens are those of this turn.
        usage = schema.Usage(total_tokens=110, input_tokens=100, output_tokens=10)
        return schema.PromptResponse(stop_reason="end_turn", usage=usage)

    async def run(self, command):
        await self.send(
            schema.ToolCallStart(
                session_update="tool_call", tool_call_id="1", title=f"Run {command}"
            )
        )
        options = [
            schema.PermissionOption(option_id=kind, name=kind, kind=kind)
            for kind in ["reject_once", "allow_once"]
        ]
        answer = await self.client.request_permission(
            session_id="one",
            tool_call=schema.ToolCallUpdate(tool_call_id="1"),
            options=options,
        )
        if answer.outcome.option_id == "allow_once":
            await asyncio.to_thread(subprocess.run, command, shell=True, cwd=self.cwd)


asyncio.run(run_agent(Scripted(), use_unstable_protocol=True))
