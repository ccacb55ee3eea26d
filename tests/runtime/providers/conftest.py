import pytest

from lull_runtime.config.settings import ProviderSettings, Settings
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.messages import UserMessage
from lull_runtime.models import Request, ToolSpec
from lull_runtime.providers.catalog import Catalog
from lull_runtime.providers.endpoints import EndpointFlags
from lull_runtime.system.paths import Paths
from support.servers import APIS, FakeServer

READ = ToolSpec(
    "read", "Read a file", {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
)


@pytest.fixture
def server():
    with FakeServer() as fake:
        yield fake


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
