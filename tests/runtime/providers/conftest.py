from contextlib import AsyncExitStack

import pytest

from lull import open_session
from lull_runtime.config.settings import ProviderSettings, Settings
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.events import Notification
from lull_runtime.messages import UserMessage
from lull_runtime.models import Request, ToolSpec
from lull_runtime.providers.catalog import Catalog
from lull_runtime.providers.endpoints import EndpointFlags
from lull_runtime.system.paths import Paths
from support.agents import write
from support.servers import APIS, FakeServer

READ = ToolSpec(
    "read", "Read a file", {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
)


@pytest.fixture
def server():
    with FakeServer() as fake:
        yield fake


@pytest.fixture
async def connect(server, tmp_path):
    """Opens a session at the fake server. Its `warnings` are what the user was told."""
    async with AsyncExitStack() as stack:

        async def opened(model="fake", settings="", **options):
            write(tmp_path / "home/settings.toml", f"retry.base_delay = 0\n{settings}")
            (tmp_path / "work").mkdir(exist_ok=True)
            options = {"base_url": server.url, "permissions": "all"} | options
            session = open_session(cwd=tmp_path / "work", home=tmp_path / "home", model=model, **options)
            session = await stack.enter_async_context(session)
            session.warnings = []
            session.listen(lambda event: isinstance(event, Notification) and session.warnings.append(event.text))
            return session

        yield opened


@pytest.fixture
async def make_catalog(tmp_path):
    made = []

    def make(*flags, **settings):
        paths = Paths(tmp_path, tmp_path)
        settings_file = SettingsFile(paths, tmp_path)
        settings_file.current = Settings(**settings)
        made.append(Catalog(settings_file, paths, EndpointFlags(*flags)))
        return made[-1]

    yield make
    for catalog in made:
        await catalog.aclose()


@pytest.fixture
def catalog(make_catalog, server):
    """Has a provider named after each format, and the presets with a dialect, all at the fake server."""
    providers = {api: ProviderSettings(api, server.url) for api in APIS if api != "gemini"}
    providers |= {name: ProviderSettings(base_url=server.url) for name in ("google", "mistral", "deepseek", "groq")}
    return make_catalog(providers=providers)


@pytest.fixture
def ask(catalog):
    async def ask(spec, messages=None, *, via=catalog, deltas=None, **options):
        model = await via.resolve(spec if spec is None or "/" in spec else f"{spec}/fake")
        request = Request(model, ["Be brief."], messages or [UserMessage("hi")], [READ], **options)
        *pieces, reply = [piece async for piece in via.stream(request)]
        if deltas is not None:
            deltas += pieces
        return reply

    return ask
