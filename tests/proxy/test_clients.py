"""The demo, and a client that we did not write."""

import subprocess
import sys

from tests.proxy.rig import IDLENESS


class SdkClient:
    def __init__(self):
        self.told = []

    async def session_update(self, session_id, update, **_):
        self.told.append(update.content.text)


async def test_the_acp_sdk_carries_a_conversation_across_a_sleep(rig):
    import acp.schema  # It takes over a second, which at the top would be in every worker.

    def text(words):
        return acp.schema.TextContentBlock(type="text", text=words)

    client = SdkClient()
    command = rig.command(agent=[sys.executable, "-m", "idleness_adapters.demo.agent", rig.folder])
    async with acp.spawn_agent_process(client, *command) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = (await agent.new_session(cwd=str(rig.folder), mcp_servers=[])).session_id
        await agent.prompt(session_id=session, prompt=[text("A heron.")])
        await rig.sleep()
        answer = await agent.prompt(session_id=session, prompt=[text("What did I say?")])

    assert answer.stop_reason == "end_turn"
    assert client.told == ["Noted.", "Earlier you said: 'A heron.'."]


def test_the_demo_tells_its_whole_story():
    told = subprocess.run([*IDLENESS, "demo"], capture_output=True, text=True, check=True).stdout
    story = ["stays awake", "before_sleep", "after_snapshot", "at_stop", " 0 MiB now", "said: 'The release"]
    assert [told.index(each) for each in story] == sorted(told.index(each) for each in story)
