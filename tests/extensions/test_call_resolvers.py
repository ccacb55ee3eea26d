"""A call that stands for another is judged, shown and stored as the real one, and goes back to the model as written."""

from dataclasses import replace

from lull import AssistantMessage
from lull.testing import call, open_agent, say


def shout(word: str):
    return word.upper()


def with_a_door(seen):
    def setup(pi):
        pi.register_tool(lambda args: "unresolved", name="door", schema={}, read_only=True)
        pi.register_tool(shout, read_only=True, behind="door")
        pi.register_redactor(lambda text: text.replace("hunter2", "[secret]"))
        pi.on("tool_call", lambda event, ctx: seen.append((event.name, event.args)))

        @pi.register_call_resolver
        def resolve(call):
            if call.name == "door":
                return replace(call, name=call.arguments["to"], arguments=call.arguments["args"])
            return None

    return setup


async def test_handlers_and_the_session_see_the_real_call_and_the_model_its_own(tmp_path):
    seen = []
    async with open_agent(with_a_door(seen), folder=tmp_path) as agent:
        agent.model.script(call("door", to="shout", args={"word": "hunter2"}), call("shout", word="b"), say("Done."))
        await agent.prompt("go")
        assert seen == [("shout", {"word": "hunter2"}), ("shout", {"word": "b"})]
        replies = [entry for entry in agent.session.branch() if isinstance(entry.message, AssistantMessage)]
        assert replies[0].message.calls[0].name == "shout"
        assert "hunter2" not in str(replies[0].data)
        request = agent.requests[-1]
        assert "shout" not in [tool.name for tool in request.tools]
        reply, result = request.messages[1:3]
        assert (reply.calls[0].name, result.name) == ("door", "door")
        assert reply.calls[0].arguments == {"to": "shout", "args": {"word": "[secret]"}}


async def test_a_resolver_cannot_reach_past_the_tools_flag(tmp_path):
    async with open_agent(with_a_door([]), folder=tmp_path, tools=["door"]) as agent:
        agent.model.script(call("door", to="ls", args={}), call("door", to="shout", args={"word": "a"}), say("Done."))
        await agent.prompt("go")
        assert agent.requests[1].messages[-1].text.startswith('There is no tool "ls"')
        assert agent.requests[2].messages[-1].text == "A"


async def test_without_its_door_a_tool_is_described(tmp_path):
    async with open_agent(with_a_door([]), folder=tmp_path, tools=["shout"]) as agent:
        agent.model.script(say("Hello."))
        await agent.prompt("hi")
        assert [tool.name for tool in agent.requests[0].tools] == ["shout"]


async def test_a_failing_resolver_is_reported_and_the_call_runs_as_written(tmp_path):
    async with open_agent(with_a_door([]), folder=tmp_path) as agent:
        agent.model.script(call("door"), say("Done."))
        await agent.prompt("go")
        assert agent.requests[-1].messages[-1].text == "unresolved"
        assert "KeyError" in str(agent.errors)
