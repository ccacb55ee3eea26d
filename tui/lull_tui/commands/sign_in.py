"""The screens of a provider's sign-in, and of setting up a company cloud."""

import asyncio
from functools import partial

from lull_extensions.session import Session
from lull_runtime.config.keys import Grant
from lull_runtime.errors import SetupError
from lull_runtime.providers.cloud_addresses import check_part, given_part
from lull_runtime.providers.endpoints import ProviderInfo
from lull_runtime.providers.presets import Cloud
from lull_runtime.providers.sign_in.flow import SignInCancelledError, SignInFlow
from lull_runtime.providers.sign_in.ways import SignIn
from lull_tui.copying import copy_text
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.link_dialog import LinkDialog
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.view import View


class _Screen:
    """Shows what a sign-in asks for in the app's dialogs."""

    def __init__(self, view: View, title: str) -> None:
        self._view = view
        self._title = title

    def show(self, text: str) -> None:
        self._view.notices.show(text)

    async def ask(self, question: str, secret: bool) -> str | None:
        return await self._view.ask(TextDialog(self._title, question, secret=secret))

    async def ask_for_redirect(self, link: str, opened: bool, problem: str) -> str | None:
        copy_link = partial(copy_text, self._view, link, "the link")
        return await self._view.ask(LinkDialog(self._title, link, opened, problem, copy_link))


async def sign_in(view: View, session: Session, provider: ProviderInfo, way: SignIn) -> bool:
    """Take the user through a sign-in and store what it yields. Returns False if they gave up."""
    credentials = session.catalog.credentials
    credentials.stored()  # a broken file is reported before the user goes to any trouble
    flow = SignInFlow(provider.name, way.url, _Screen(view, way.label), credentials)

    async def run() -> Grant:
        return await way.run(flow)

    # This dialog lies below those of the flow. It shows while a server is awaited, and lets the user give up.
    waiting = ChoiceDialog(way.label, ["Cancel"], "Waiting for the sign-in server.")
    giving_up = asyncio.ensure_future(view.ask(waiting))
    running = asyncio.ensure_future(run())
    try:
        await asyncio.wait([giving_up, running], return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            return False
        credentials.set(provider.name, running.result())
    except SignInCancelledError:
        return False
    finally:
        giving_up.cancel()
        running.cancel()
    view.notices.show(f"You are signed in to {provider.title}.")
    return True


async def ask_for_address(view: View, session: Session, provider: ProviderInfo, cloud: Cloud) -> bool:
    """Ask for each part of a cloud's address, such as the region, and save it. Returns False if the user gave up."""
    configured = session.catalog.endpoints.configured(provider.name)
    for part in cloud.variables:
        current = given_part(cloud, configured, part)
        value = await _ask_for_part(view, f"{part.capitalize()} for {provider.title}", part, current or "")
        if value is None:
            return False
        if value != current:
            session.save_setting(["providers", provider.name, part], value)
    return True


async def _ask_for_part(view: View, title: str, part: str, value: str) -> str | None:
    problem = ""
    while True:
        typed = await view.ask(TextDialog(title, problem, value=value))
        if typed is None:
            return None
        value = typed.strip()
        try:
            check_part(part, value)
        except SetupError as error:
            problem = str(error)
        else:
            return value
