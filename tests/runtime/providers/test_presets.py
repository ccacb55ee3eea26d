"""Every preset, at a fake server in its place. The real addresses are only ever compared as text."""

import json
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from lull import Model, ToolResultMessage, UserMessage
from lull_runtime.config.keys import AwsKeys, Grant
from lull_runtime.config.settings import ProviderSettings
from lull_runtime.errors import NoModelError, SetupError
from lull_runtime.providers.aws_signature import signature_headers
from lull_runtime.providers.presets import PRESETS
from support.servers import call, say

KEY = "key-0123456789"
PARTS = {"region": "eu-west-1", "project": "acme-1", "location": "europe-west4", "resource": "acme"}
VERTEX = "/v1/projects/acme-1/locations/europe-west4/publishers"
# Where a route is not the plain one of its format: the path of a request, and the header of the key.
ROUTES = {
    "bedrock": ("/anthropic/v1/messages", "authorization"),
    "bedrock-openai": ("/openai/v1/responses", "authorization"),
    "bedrock-oss": ("/v1/chat/completions", "authorization"),
    "azure": ("/openai/v1/responses", "api-key"),
    "azure-anthropic": ("/anthropic/v1/messages", "x-api-key"),
    "vertex": (f"{VERTEX}/google/models/gemini-4-argon:streamGenerateContent?alt=sse", "authorization"),
    "vertex-anthropic": (f"{VERTEX}/anthropic/models/claude-opus-5-5:streamRawPredict", "authorization"),
}
KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


def origin(server):
    return server.url.removesuffix("/v1")


@pytest.mark.parametrize("name", PRESETS)
async def test_a_preset_makes_a_tool_round_trip(name, server, make_catalog, ask, monkeypatch):
    preset = PRESETS[name]
    path = "" if preset.cloud else urlsplit(preset.base_url).path
    catalog = make_catalog(providers={name: ProviderSettings(base_url=origin(server) + path, **PARTS)})
    if preset.key_variables:
        monkeypatch.setenv(preset.key_variables[0], KEY)
    else:
        catalog.credentials.set(name, Grant(KEY) if preset.sign_in else KEY)
    server.dialect = name
    server.script(call("read", path="a.txt"), say("It says hello."))

    asked = await ask(f"{name}/", via=catalog)
    (read,) = asked.calls
    history = [UserMessage("hi"), asked, ToolResultMessage(read.id, "read", "hello")]
    answer = await ask(f"{name}/", history, via=catalog)

    assert server.rejected == []
    assert (read.arguments, answer.text) == ({"path": "a.txt"}, "It says hello.")
    request = server.requests[1]
    assert (request.api, request.results) == (preset.api, ["hello"])
    route, header = ROUTES.get(name, (path, KEY_HEADERS.get(preset.api, "authorization")))
    assert request.path.startswith(route)
    sent_keys = {name: value for name, value in request.headers.items() if KEY in value}
    assert sent_keys == {header: f"Bearer {KEY}" if header == "authorization" else KEY}


@pytest.mark.parametrize(
    ("name", "variables", "start"),
    [
        ("bedrock", {"AWS_REGION": "us-east-2"}, "https://bedrock-mantle.us-east-2.api.aws/anthropic/v1"),
        ("azure", {"AZURE_OPENAI_RESOURCE_NAME": "acme"}, "https://acme.openai.azure.com/openai/v1"),
        ("vertex", {}, "https://aiplatform.googleapis.com/v1/projects/p/locations/global/"),
        ("vertex", {"GOOGLE_CLOUD_LOCATION": "eu"}, "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/"),
        ("vertex", {"GOOGLE_CLOUD_LOCATION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1/"),
    ],
)
async def test_a_clouds_address_is_made_of_its_parts(name, variables, start, make_catalog, monkeypatch):
    for variable, value in (variables | {"GOOGLE_CLOUD_PROJECT": "p"}).items():
        monkeypatch.setenv(variable, value)
    catalog = make_catalog(providers={name: ProviderSettings(api_key_command="false")})

    assert catalog.endpoints.server(name).base_url.startswith(start)


@pytest.mark.parametrize(("resource", "cause"), [(None, "needs a resource"), ("other.test/", "cannot be a resource")])
async def test_a_missing_or_malformed_part_is_named(resource, cause, make_catalog):
    catalog = make_catalog(providers={"azure": ProviderSettings(api_key_command="false", resource=resource)})

    with pytest.raises(SetupError, match=cause):
        catalog.endpoints.server("azure")


def test_the_signature_is_that_of_the_example_which_aws_publishes():
    keys = AwsKeys("AKIDEXAMPLE", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY")
    moment = datetime(2015, 8, 30, 12, 36, tzinfo=UTC)

    headers = signature_headers(keys, "service", "us-east-1", "GET", "https://example.amazonaws.com/", b"", moment)

    assert headers["authorization"].endswith("=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31")


@pytest.mark.parametrize("source", ["environment", "command"])
async def test_bedrock_requests_are_signed_with_aws_keys(source, server, make_catalog, ask, monkeypatch):
    keys = AwsKeys("AKID", "secret-0123456789", "session-0123456789")
    command = None
    if source == "command":
        printed = {"AccessKeyId": keys.id, "SecretAccessKey": keys.secret, "SessionToken": keys.session_token}
        command = f"echo '{json.dumps(printed | {'Expiration': '2999-01-01T00:00:00Z'}, indent=2)}'"
    else:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys.id)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys.secret)
        monkeypatch.setenv("AWS_SESSION_TOKEN", keys.session_token)
    settings = ProviderSettings(base_url=origin(server), api_key_command=command, region="eu-west-1")
    catalog = make_catalog(providers={"bedrock": settings})
    server.script(say("Signed."))

    await ask("bedrock/", via=catalog)

    (request,) = server.requests
    moment = datetime.strptime(request.headers["x-amz-date"], "%Y%m%dT%H%M%SZ")
    url = origin(server) + request.path
    expected = signature_headers(keys, "bedrock-mantle", "eu-west-1", "POST", url, request.raw, moment)
    assert expected.items() <= request.headers.items()
    assert {keys.secret, keys.session_token} <= set(catalog.secrets())


async def test_keys_that_are_set_for_other_purposes_choose_no_provider(make_catalog, monkeypatch):
    for variable in ("HF_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable, KEY)

    with pytest.raises(NoModelError):
        make_catalog().split("")


async def test_the_users_own_provider_keeps_its_meaning_under_a_presets_name(server, make_catalog, ask, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    monkeypatch.setenv("XAI_API_KEY", "another-0123456789")
    catalog = make_catalog(providers={"bedrock": ProviderSettings(base_url=server.url, api_key_env="GATEWAY_KEY")})
    server.script(say("Mine."))
    assert catalog.split("") == ("bedrock", None)

    await ask("bedrock/", via=catalog)

    assert (server.requests[0].api, server.requests[0].json["model"]) == ("openai-chat", "fake")


async def test_an_extension_may_take_a_presets_name(make_catalog):
    catalog = make_catalog()

    catalog.register("xai", object(), [Model("", "mine")])

    assert (await catalog.resolve("xai")).id == "mine"
