"""What an extension can do with models: ask another one, send images, and add a provider of a known format."""

import pytest

from lull import AdmissionError, Endpoint, Grant, Image, Model, RegistrationError, SetupError, SignIn
from lull.testing import ScriptedModel, say
from support import servers

PIXEL = Image("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==", "image/gif")


async def test_a_side_request_can_have_its_own_model_and_system_prompt(agent):
    small = ScriptedModel()
    small.script(say("A title"))
    agent.pi.register_provider("cheap", small, [Model("cheap", "small")])

    answer = await agent.pi.context.complete("Name this", model="cheap/small", system="Be terse.", thinking="high")

    (request,) = small.requests
    assert (answer, request.model.name, list(request.system)) == ("A title", "cheap/small", ["Be terse."])
    assert request.thinking == "high"
    assert agent.session.model.provider != "cheap"
    with pytest.raises(SetupError, match='did you mean "small"'):
        await agent.pi.context.complete("Name this", model="cheap/smal")


async def test_both_sends_carry_images_across_a_restart(agent):
    await agent.pi.send_message("", images=[PIXEL])
    await agent.pi.send_user_message("Look", images=[PIXEL], deliver_as="next_run")
    await agent.reopen()
    agent.model.script(say("Seen."))

    await agent.prompt("go")

    sent = [(message.text, message.images) for message in agent.requests[0].messages]
    assert sent == [("", (PIXEL,)), ("Look", (PIXEL,)), ("go", ())]


@pytest.mark.parametrize("images", [PIXEL, ["a.png"], [Image(b"GIF89a", "image/gif")]], ids=repr)
async def test_what_is_no_list_of_images_is_refused(agent, images):
    with pytest.raises(AdmissionError, match=r"list of lull\.Image"):
        await agent.pi.send_user_message("Look", images=images)


async def test_an_endpoint_speaks_a_built_in_format_and_outlasts_a_reload(start, server, monkeypatch):
    def acme(pi):
        endpoint = Endpoint("anthropic", server.url, key_variable="ACME_TOKEN", headers={"x-team": "tools"})
        pi.register_provider("acme", endpoint, [Model("", "coder", context_window=50_000)])

    monkeypatch.setenv("ACME_TOKEN", "acme-0123456789")
    server.script(servers.say("Hello."))
    agent = await start(acme)
    await agent.pi.set_model("acme")
    await agent.prompt("/reload")

    result = await agent.prompt("my key is acme-0123456789")

    (request,) = server.requests
    assert (result.text, request.api, agent.errors) == ("Hello.", "anthropic", [])
    assert (request.headers["x-api-key"], request.headers["x-team"]) == ("acme-0123456789", "tools")
    assert "acme-0123456789" not in agent.stored()
    assert [model.context_window for model in agent.pi.models() if model.provider == "acme"] == [50_000]


async def test_an_endpoint_can_send_its_key_as_a_bearer_token(agent, server, monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", "acme-0123456789")
    endpoint = Endpoint("anthropic", server.url, key_variable="ACME_TOKEN", key_header="Authorization")
    agent.pi.register_provider("acme", endpoint, [Model("", "coder")])
    server.script(servers.say("Hello."))
    await agent.pi.set_model("acme")
    await agent.prompt("go")

    assert server.requests[0].headers["authorization"] == "Bearer acme-0123456789"
    assert "x-api-key" not in server.requests[0].headers


async def test_a_bug_in_a_refresh_names_its_extension_and_keeps_the_sign_in(agent, server):
    way = SignIn("Sign in", lambda flow: None, refresh=lambda grant, http: 1 / 0)
    agent.pi.register_provider("acme", Endpoint("openai-chat", server.url, sign_in=way), [Model("", "coder")])
    credentials = agent.session.catalog.credentials
    credentials.set("acme", Grant("expired-0123456789", "refresh-0123456789", expires_at=1))
    await agent.pi.set_model("acme")

    result = await agent.prompt("hi")

    assert "the sign-in of test failed" in result.error
    assert "ZeroDivisionError" in result.error
    assert credentials.grant("acme")


@pytest.mark.parametrize(
    ("name", "endpoint", "cause"),
    [
        ("openai", Endpoint("gemini", "http://127.0.0.1"), "there already is"),
        ("acme", Endpoint("openai", "http://127.0.0.1"), "api must be one of"),
        ("acme", Endpoint("gemini", "nowhere"), "is not a URL"),
        ("acme", Endpoint("gemini", "http://127.0.0.1", sign_in=SignIn("Go", lambda: None)), "flow"),
    ],
)
async def test_an_endpoint_that_cannot_work_is_refused_at_once(agent, name, endpoint, cause):
    with pytest.raises(RegistrationError, match=cause):
        agent.pi.register_provider(name, endpoint, [])
