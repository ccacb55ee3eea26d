"""/login, /logout and the welcome of the first run: signing in, storing an API key, or adding a local server."""

import re
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlsplit

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.errors import LullError, NotFoundError, suggest
from lull_runtime.models import Model
from lull_runtime.providers import local_servers
from lull_runtime.providers.endpoints import ProviderInfo
from lull_runtime.providers.presets import Cloud
from lull_runtime.providers.sign_in.tokens import sign_out
from lull_runtime.system import units
from lull_tui.commands.models import use_model
from lull_tui.commands.sign_in import ask_for_address, sign_in
from lull_tui.launch_options import DEMO
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.picker import Picker
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.view import View

_API_KEY = ("Enter an API key", "Anthropic, OpenAI, Gemini, OpenRouter and others")
_LOCAL_SERVER = ("Use a local server", "Ollama, llama.cpp, LM Studio or a URL")
_WATCH_DEMO = ("Watch the demo", "a scripted bug fix; needs no key or network")
_SIGN_IN_REMARKS = {"chatgpt": "use your plan; opens the browser", "openrouter": "many models; opens the browser"}


async def first_run(view: View, session: Session) -> None:
    """Ask where the model should come from, until there is one or the user declines."""
    sign_ins = _sign_ins(session)
    options = [_API_KEY, _LOCAL_SERVER, *sign_ins, _WATCH_DEMO]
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
        try:
            if options[chosen] in sign_ins:
                await _sign_in(view, session, sign_ins[options[chosen]])
            else:
                wants_local = options[chosen] == _LOCAL_SERVER
                providers = [provider for provider in session.catalog.providers() if provider.local == wants_local]
                await _choose_provider(view, session, providers, {})
        except LullError as error:
            view.notices.report(error)


async def login(view: View, session: Session, context: CommandContext, name: str = "") -> None:
    """/login: set up the provider of this name, or one from a list."""
    providers = session.catalog.providers()
    if not name:
        await _choose_provider(view, session, providers, _sign_ins(session))
        return
    for provider in providers:
        if name.casefold() in (provider.name.casefold(), provider.title.casefold()):
            await _set_up_named(view, session, provider)
            return
    advice = suggest(name, [provider.name for provider in providers]) or "; /login lists them"
    raise NotFoundError(f'unknown provider "{name}"{advice}')


async def logout(view: View, session: Session, context: CommandContext, name: str = "") -> None:
    """/logout: remove the stored key or sign-in of the provider of this name, or of one from a list."""
    catalog = session.catalog
    stored = list(catalog.credentials.stored())
    if not name:
        if not stored:
            raise NotFoundError("no key is stored; one in the environment goes when you unset its variable")
        picked = await view.ask(Picker("Remove a stored key or sign-in", stored, actions={"confirm": "to remove"}))
        if not picked:
            return
        name = stored[picked.item]
    if name not in stored and name.casefold() in stored:
        name = name.casefold()
    if catalog.credentials.grant(name):
        await _sign_out(view, session, name)
    elif catalog.credentials.remove(name):
        view.notices.show(f"The key for {name} is removed.")
    else:
        raise NotFoundError(f'no key is stored for "{name}"{suggest(name, stored)}')
    provider = catalog.provider(name)
    if provider.key_source:
        view.notices.show(f"{name} still has {provider.key_description}.")


async def _sign_out(view: View, session: Session, name: str) -> None:
    preset = session.catalog.endpoints.preset(name)
    problem = await sign_out(name, preset.sign_in if preset else None, session.catalog.credentials)
    if problem:
        view.notices.warn(f"You are signed out of {name} here. End its access in your account too: {problem}.")
    else:
        view.notices.show(f"You are signed out of {name}, and its token is revoked.")


def _sign_ins(session: Session) -> dict[tuple[str, str], ProviderInfo]:
    """The providers that can be signed in to, by the label and the remark of their row."""
    rows = {}
    for provider in sorted(session.catalog.providers(), key=lambda provider: provider.sign_in_label or ""):
        if provider.sign_in_label is None:
            continue
        remark = _SIGN_IN_REMARKS.get(provider.name, provider.name)
        if provider.key_source == "sign_in":
            remark = provider.key_description
        rows[provider.sign_in_label, remark] = provider
    return rows


def _only_signs_in(provider: ProviderInfo) -> bool:
    return provider.sign_in_label is not None and provider.key_variable is None


async def _choose_provider(
    view: View, session: Session, providers: Sequence[ProviderInfo], sign_ins: dict[tuple[str, str], ProviderInfo]
) -> None:
    providers = [provider for provider in providers if not _only_signs_in(provider)]
    rows = list(sign_ins)
    steps = [partial(_sign_in, view, session, provider) for provider in sign_ins.values()]
    for provider in providers:
        rows.append((provider.title, _describe(provider)))
        steps.append(partial(_set_up, view, session, provider))
    if any(provider.local for provider in providers):
        rows.append(("Another server", "any URL that speaks Chat Completions"))
        steps.append(partial(_add_server, view, session, None))
    picked = await view.ask(Picker("Provider", [title for title, _ in rows], Picker.columns(rows)))
    if picked:
        await steps[picked.item]()


def _describe(provider: ProviderInfo) -> str:
    if provider.local:
        return provider.base_url or ""
    return provider.key_description


async def _set_up_named(view: View, session: Session, provider: ProviderInfo) -> None:
    """Set up a provider whose name was typed, which leaves open whether to sign in or to give a key."""
    if provider.sign_in_label is None:
        await _set_up(view, session, provider)
        return
    chosen: int | None = 0
    if not _only_signs_in(provider):
        chosen = await view.ask(ChoiceDialog(provider.title, [provider.sign_in_label, _API_KEY[0]]))
    if chosen == 0:
        await _sign_in(view, session, provider)
    elif chosen == 1:
        await _set_up(view, session, provider)


async def _set_up(view: View, session: Session, provider: ProviderInfo) -> None:
    preset = session.catalog.endpoints.preset(provider.name)
    if provider.local:
        await _add_server(view, session, provider)
    elif preset and preset.cloud:
        await _set_up_cloud(view, session, provider, preset.cloud)
    else:
        await _store_key(view, session, provider)


async def _sign_in(view: View, session: Session, provider: ProviderInfo) -> None:
    way = session.catalog.endpoints.sign_in(provider.name)
    if way and await sign_in(view, session, provider, way):
        await _after_storing(view, session, provider)
        if session.model and session.model.provider != provider.name:
            view.notices.show(f"/model {provider.name} switches to it.")


async def _set_up_cloud(view: View, session: Session, provider: ProviderInfo, cloud: Cloud) -> None:
    if not await ask_for_address(view, session, provider, cloud):
        return
    options = [("Run a command for a token", cloud.key_command.split()[0])]
    if provider.key_variable:
        options.append((_API_KEY[0], ""))
    chosen = await view.ask(ChoiceDialog(provider.title, options))
    if chosen == 1:
        await _store_key(view, session, provider)
    elif chosen == 0:
        command = session.catalog.endpoints.configured(provider.name).api_key_command or cloud.key_command
        text = "It is saved in your settings, and runs when a token is needed."
        typed = await view.ask(TextDialog(f"Command for {provider.title}", text, value=command))
        if not typed or not typed.strip():
            return
        session.save_setting(["providers", provider.name, "api_key_command"], typed.strip())
        await session.catalog.endpoints.server(provider.name).authorized()
        view.notices.show(f"The command for {provider.title} is saved, and it printed a token.")
        await _use_if_first(session, provider)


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
    await _after_storing(view, session, provider)


async def _after_storing(view: View, session: Session, provider: ProviderInfo) -> None:
    key_source = session.catalog.provider(provider.name).key_source
    if key_source == "command":
        view.notices.warn(f"It is not used while your settings have providers.{provider.name}.api_key_command.")
    elif key_source is None:
        view.notices.warn(f"It is not used while {provider.name} is keyless, as it is when a project sets its address.")
    await _use_if_first(session, provider)


async def _use_if_first(session: Session, provider: ProviderInfo) -> None:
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
