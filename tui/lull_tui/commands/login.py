"""/login, /logout and the welcome of the first run: storing an API key, or adding a local server."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.errors import LullError, NotFoundError, suggest
from lull_runtime.models import Model
from lull_runtime.providers import local_servers
from lull_runtime.providers.endpoints import ProviderInfo
from lull_runtime.system import units
from lull_tui.commands.models import use_model
from lull_tui.launch_options import DEMO
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.picker import Picker
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.view import View

_API_KEY = ("Enter an API key", "Anthropic, OpenAI, Gemini, OpenRouter and others")
_LOCAL_SERVER = ("Use a local server", "Ollama, llama.cpp, LM Studio or a URL")
_WATCH_DEMO = ("Watch the demo", "a scripted bug fix; needs no key or network")
_KEY_SOURCES = {"env": "key from the environment", "stored": "key stored", None: ""}


async def first_run(view: View, session: Session) -> None:
    """Ask where the model should come from, until there is one or the user declines."""
    options = [_API_KEY, _LOCAL_SERVER, _WATCH_DEMO]
    question = "Lull needs a model. Where should it come from?"
    while session.model is None:
        welcome = ChoiceDialog("Welcome to Lull", options, question, cancel="for later")
        view.welcome_dialog = welcome
        chosen = await view.input_area.ask(welcome, unasked=True)
        if chosen is None:
            view.notices.warn("No model is set up yet. /login offers the same choices.")
            return
        if options[chosen] == _WATCH_DEMO:
            view.app.exit(DEMO)
            return
        wants_local = options[chosen] == _LOCAL_SERVER
        try:
            providers = [provider for provider in session.catalog.providers() if provider.local == wants_local]
            await _choose_provider(view, session, providers)
        except LullError as error:
            view.notices.report(error)


async def login(view: View, session: Session, context: CommandContext, name: str = "") -> None:
    """/login: set up the provider of this name, or one from a list."""
    providers = session.catalog.providers()
    if not name:
        await _choose_provider(view, session, providers)
        return
    for provider in providers:
        if name.casefold() in (provider.name.casefold(), provider.title.casefold()):
            await _set_up(view, session, provider)
            return
    advice = suggest(name, [provider.name for provider in providers]) or "; /login lists them"
    raise NotFoundError(f'unknown provider "{name}"{advice}')


async def logout(view: View, session: Session, context: CommandContext, name: str = "") -> None:
    """/logout: remove the stored key of the provider of this name, or of one from a list."""
    catalog = session.catalog
    stored = list(catalog.credentials.stored())
    if not name:
        if not stored:
            raise NotFoundError("no key is stored; one in the environment goes when you unset its variable")
        picked = await view.ask(Picker("Remove a stored key", stored, actions={"confirm": "to remove"}))
        if not picked:
            return
        name = stored[picked.item]
    if not catalog.credentials.remove(name):
        raise NotFoundError(f'no key is stored for "{name}"{suggest(name, stored)}')
    text = f"The key for {name} is removed."
    for provider in catalog.providers():
        if provider.name == name and provider.key_source and provider.key_variable:
            text += f" {provider.key_variable} is still set."
    view.notices.show(text)


async def _choose_provider(view: View, session: Session, providers: Sequence[ProviderInfo]) -> None:
    rows = [(provider.title, _describe(provider)) for provider in providers]
    if any(provider.local for provider in providers):
        rows.append(("Another server", "any URL that speaks Chat Completions"))
    picked = await view.ask(Picker("Provider", [title for title, _ in rows], Picker.columns(rows)))
    if not picked:
        return
    if picked.item < len(providers):
        await _set_up(view, session, providers[picked.item])
    else:
        await _add_server(view, session, None)


def _describe(provider: ProviderInfo) -> str:
    if provider.local:
        return provider.base_url or ""
    return _KEY_SOURCES[provider.key_source]


async def _set_up(view: View, session: Session, provider: ProviderInfo) -> None:
    if provider.local:
        await _add_server(view, session, provider)
    else:
        await _store_key(view, session, provider)


async def _store_key(view: View, session: Session, provider: ProviderInfo) -> None:
    credentials = session.catalog.credentials
    text = f"It is kept in {units.short_path(credentials.path)}, which only you can read."
    if provider.key_variable:
        text += f" Setting {provider.key_variable} works too."
    key = await view.ask(TextDialog(f"API key for {provider.title}", text, placeholder="Paste the key", secret=True))
    if key is None:
        return
    credentials.set(provider.name, key)
    view.notices.show(f"The key for {provider.title} is stored.")
    if session.model is None:
        await session.set_model(provider.name)


async def _add_server(view: View, session: Session, provider: ProviderInfo | None) -> None:
    """Ask for a server's address and one of its models, and save both. `provider` is `None` for an unknown kind."""
    found = await _ask_for_server(view, provider)
    if found is None:
        return
    url, models = found
    rows = [(model.id, f"{units.tokens(model.context_window)} context") for model in models]
    picked = await view.ask(Picker("Model", [model.id for model in models], Picker.columns(rows)))
    if not picked:
        return
    name = provider.name if provider else _name_for_server(session, url)
    if provider is None or url != provider.base_url:
        session.save_setting(["providers", name, "base_url"], url)
    await use_model(view, session, f"{name}/{models[picked.item].id}", save=True)


async def _ask_for_server(view: View, provider: ProviderInfo | None) -> tuple[str, list[Model]] | None:
    """Ask for an address until a server there lists models. Returns both, or `None` if the user gives up."""
    title = "Address of the server"
    provider_name = "custom"
    url = ""
    if provider:
        title = f"Address of {provider.title}"
        provider_name = provider.name
        url = provider.base_url or ""
    problem = ""
    models: list[Model] = []
    while not models:
        typed = await view.ask(TextDialog(title, problem, value=url, placeholder="http://127.0.0.1:8000/v1"))
        if typed is None:
            return None
        url = typed.strip()
        if url and "://" not in url:
            url = f"http://{url}"
        view.footer.flash("Asking the server for its models")
        try:
            models = await local_servers.probe(url, provider=provider_name)
        except LullError as error:
            problem = str(error)
        view.footer.flash("")
    return url, models


def _name_for_server(session: Session, url: str) -> str:
    """Make up a provider's name. It never takes that of another address, whose key would then be sent to this one."""
    addresses = {provider.name: provider.base_url or "" for provider in session.catalog.providers()}
    after_host = re.sub(r"\W+", "-", urlsplit(url).netloc)
    numbered = [f"local-{number}" for number in range(2, len(addresses) + 3)]
    candidates = [name for name in ("local", after_host, *numbered) if name]
    return next(name for name in candidates if addresses.get(name, url).rstrip("/") == url.rstrip("/"))
