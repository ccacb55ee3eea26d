"""Choosing a model and a thinking level, and setting up a provider."""

import asyncio
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from lull_extensions.context import CommandContext
from lull_runtime.errors import LullError, NotFoundError, suggest
from lull_runtime.models import Model
from lull_runtime.providers import local_servers as local
from lull_runtime.providers.catalog import ProviderInfo
from lull_runtime.providers.presets import nearest_level, thinking_levels
from lull_runtime.system import units as figures
from lull_tui.launch import DEMO
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.picker import Picker
from lull_tui.panels.text_dialog import TextDialog

if TYPE_CHECKING:
    from lull_tui.link import Link

_CHOOSE = {"confirm": "for this session", "save_default": "as the default"}
_GROUP = "In /model and /thinking"


def _about(model: Model, current: Model | None) -> tuple[str, str]:
    facts = [f"{figures.tokens(model.context_window)} context", "thinks" * model.thinking]
    return model.name, " · ".join(filter(None, [*facts, "current" * bool(current and current.name == model.name)]))


async def choose_model(link: "Link", context: CommandContext, *, save: bool = False) -> None:
    session = link.session
    models: list[Model] = []
    picker = Picker("Model", [], group=_GROUP, actions=None if save else _CHOOSE, empty="No model. /login adds some.")

    def offer(found: Sequence[Model]) -> None:
        # Later arrivals go to the end, so that nothing moves under the selection.
        at, names = picker.listing.at, {model.name for model in models}
        models.extend(model for model in found if model.name not in names)
        picker.draws = Picker.columns([_about(model, session.model) for model in models])
        picker.show([model.name for model in models], at)

    async def discover() -> None:
        found, problems = await session.catalog.discover()
        offer(found)
        for problem in problems:
            link.app.tell(problem, "warning")

    offer([session.model] if session.model else [])
    offer(session.catalog.known())
    asking = asyncio.ensure_future(discover())
    try:
        picked = await link.ask(picker)
    finally:
        asking.cancel()
    if picked and picked.item >= 0:
        await _use(link, models[picked.item].name, save=save or picked.action == "save_default")


async def _use(link: "Link", name: str, *, save: bool) -> None:
    await link.session.set_model(name)
    if save and link.session.model:
        link.session.save_setting(["model"], link.session.model.name)
        link.app.tell(f"{link.session.model.name} is now the default model.")


async def cycle_model(link: "Link", step: int) -> None:
    names, current = [model.name for model in link.session.catalog.known()], link.session.model
    if not set(names) - {current and current.name}:
        return link.app.footer.flash("There is no other model; /login adds some")
    at = names.index(current.name) + step if current and current.name in names else 0
    return await _use(link, names[at % len(names)], save=False)


async def choose_thinking(link: "Link", context: CommandContext, *, save: bool = False) -> None:
    model = link.session.model
    if model is None or not model.thinking:
        raise LullError(f"{model.name if model else 'the model'} has no thinking levels; choose another with /model")
    levels, current = thinking_levels(model), nearest_level(model, link.session.thinking)
    rows = Picker.columns([(level, "current" * (level == current)) for level in levels])
    picker = Picker("Thinking", levels, rows, at=levels.index(current), group=_GROUP, actions=None if save else _CHOOSE)
    if (picked := await link.ask(picker)) and picked.item >= 0:
        link.session.set_thinking(levels[picked.item])
        if save or picked.action == "save_default":
            link.session.save_setting(["thinking"], levels[picked.item])
            link.app.tell(f"{levels[picked.item]} is now the default thinking level.")


def cycle_thinking(link: "Link") -> None:
    model = link.session.model
    if model is None or not model.thinking:
        link.app.footer.flash("This model has no thinking levels")
    else:
        levels = thinking_levels(model)
        link.session.set_thinking(levels[(levels.index(nearest_level(model, link.session.thinking)) + 1) % len(levels)])


async def first_run(link: "Link") -> None:
    options = [
        ("Enter an API key", "Anthropic, OpenAI, Gemini, OpenRouter and others"),
        ("Use a local server", "Ollama, llama.cpp, LM Studio or a URL"),
        ("Watch the demo", "a scripted bug fix; needs no key or network"),
    ]
    while link.session.model is None:
        welcome = ChoiceDialog(
            "Welcome to Lull", options, "Lull needs a model. Where should it come from?", cancel="for later"
        )
        link.app.controls.welcome = welcome
        way = await link.app.dock.ask(welcome, unasked=True)
        try:
            if way is None:
                link.app.tell("No model is set up yet. /login offers the same choices.", "warning")
                return
            if way == 2:
                link.app.exit(DEMO)
                return
            await _connect(link, [info for info in link.session.catalog.providers() if info.local == bool(way)])
        except LullError as error:
            link.app.report(error)


async def login(link: "Link", context: CommandContext, name: str = "") -> None:
    providers = link.session.catalog.providers()
    named = [info for info in providers if name.casefold() in (info.name.casefold(), info.title.casefold())]
    if name and not named:
        advice = suggest(name, [info.name for info in providers]) or "; /login lists them"
        raise NotFoundError(f'unknown provider "{name}"{advice}')
    await (_set_up(link, named[0]) if named else _connect(link, providers))


async def _connect(link: "Link", providers: Sequence[ProviderInfo]) -> None:
    states = {"env": "key from the environment", "stored": "key stored", None: ""}
    rows = [(info.title, (info.base_url or "") if info.local else states[info.key_source]) for info in providers]
    rows += [("Another server", "any URL that speaks Chat Completions")] * any(info.local for info in providers)
    if picked := await link.ask(Picker("Provider", [name for name, _ in rows], Picker.columns(rows))):
        await _set_up(link, providers[picked.item] if picked.item < len(providers) else None)


async def _set_up(link: "Link", info: ProviderInfo | None) -> None:
    await (_enter_key(link, info) if info and not info.local else _find_server(link, info))


async def _enter_key(link: "Link", info: ProviderInfo) -> None:
    credentials = link.session.catalog.credentials
    text = f"It is kept in {figures.short_path(credentials.path)}, which only you can read."
    text += f" Setting {info.key_variable} works too." if info.key_variable else ""
    key = await link.ask(TextDialog(f"API key for {info.title}", text, placeholder="Paste the key", secret=True))
    if key is not None:
        credentials.set(info.name, key)
        link.app.tell(f"The key for {info.title} is stored.")
        if link.session.model is None:
            await _use(link, info.name, save=False)


async def _find_server(link: "Link", info: ProviderInfo | None) -> None:
    title = f"Address of {info.title if info else 'the server'}"
    url, problem, models = (info and info.base_url) or "", "", list[Model]()
    while not models:
        typed = await link.ask(TextDialog(title, problem, value=url, placeholder="http://127.0.0.1:8000/v1"))
        if typed is None:
            return
        url = typed.strip() if "://" in typed or not typed.strip() else f"http://{typed.strip()}"
        link.app.footer.flash("Asking the server for its models")
        try:
            models = await local.probe(url, provider=info.name if info else "custom")
        except LullError as error:
            problem = str(error)
        link.app.footer.flash("")
    rows = [(model.id, f"{figures.tokens(model.context_window)} context") for model in models]
    picked = await link.ask(Picker("Model", [name for name, _ in rows], Picker.columns(rows)))
    if picked:
        name = info.name if info else _name_for(link, url)
        if not info or url != info.base_url:
            link.session.save_setting(["providers", name, "base_url"], url)
        await _use(link, f"{name}/{models[picked.item].id}", save=True)


def _name_for(link: "Link", url: str) -> str:
    """A provider's name for a server that has none: never one that stands for another address, or its key."""
    taken = {info.name: info.base_url or "" for info in link.session.catalog.providers()}
    names = ("local", re.sub(r"\W+", "-", urlsplit(url).netloc), *(f"local-{number}" for number in range(2, 1000)))
    return next(name for name in names if name and taken.get(name, url).rstrip("/") == url.rstrip("/"))


async def logout(link: "Link", context: CommandContext, name: str = "") -> None:
    catalog = link.session.catalog
    stored = list(catalog.credentials.stored())
    if not name:
        if not stored:
            raise NotFoundError("no key is stored; one in the environment goes when you unset its variable")
        if not (picked := await link.ask(Picker("Remove a stored key", stored, actions={"confirm": "to remove"}))):
            return
        name = stored[picked.item]
    if not catalog.credentials.remove(name):
        raise NotFoundError(f'no key is stored for "{name}"{suggest(name, stored)}')
    variable = next((info.key_variable for info in catalog.providers() if info.name == name and info.key_source), None)
    link.app.tell(f"The key for {name} is removed." + (f" {variable} is still set." if variable else ""))
