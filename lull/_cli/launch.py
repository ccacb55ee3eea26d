"""Starts the front end that the flags ask for."""

import os
import sys
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lull._cli import arguments, process
from lull._cli.first_input import FirstInput, read_piped
from lull._cli.main import DONE, complain
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system.paths import Paths

if TYPE_CHECKING:
    from lull_extensions.options import Options
    from lull_extensions.session import Session
    from lull_extensions.ui import Dialogs


def launch(argv: list[str]) -> int:
    flags, rest = arguments.parse(argv)
    try:
        os.getcwd()
    except OSError:
        raise SetupError("the current folder no longer exists; change to one that does") from None
    if flags.list_models:
        return process.run(_list_models(flags, rest))
    if flags.mode == "acp":
        from lull._acp.server import serve

        return process.run(serve(_options(flags, rest)))
    piped = read_piped()
    if flags.session:
        _enter_folder_of(flags)
    with ExitStack() as scratch:
        if flags.print or flags.mode or not os.isatty(1):
            from lull._cli.headless import run_headless

            if flags.resume:
                raise SetupError("--resume needs a terminal; use --continue or --session ID")
            options = _options(flags, rest, scratch)
            return process.run(run_headless(options, FirstInput(piped, flags.demo), as_json=flags.mode == "json"))
        return process.run(_run_terminal(flags, rest, piped, scratch))


def _options(flags: Namespace, rest: list[str], scratch: ExitStack | None = None, *, strict: bool = True) -> "Options":
    from lull_extensions.options import Options

    options = Options(
        model=flags.model,
        thinking=flags.thinking,
        base_url=flags.base_url,
        api=flags.api,
        context_window=flags.context_window,
        session=flags.session,
        fork=flags.fork,
        continue_last=flags.continue_last,
        persist=not flags.no_session,
        extensions=flags.extension,
        discover_extensions=not flags.no_extensions,
        strict=strict,
        tools=flags.tools,
        trust=flags.trust or None,
        max_steps=flags.max_steps,
        max_cost=flags.max_cost,
        heartbeat=flags.heartbeat,
        scopes=flags.scopes,
        arguments=rest,
    )
    if flags.demo and scratch:
        from lull._cli.demo import in_demo

        return in_demo(options, scratch, paced=not strict)
    return options


async def _run_terminal(flags: Namespace, rest: list[str], piped: str, scratch: ExitStack) -> int:
    if not os.isatty(0):
        try:
            os.dup2(os.open(os.ttyname(1), os.O_RDWR), 0)
        except OSError:
            raise SetupError("there is no terminal to read keys from; use -p to run without one") from None
    from lull_tui.launch import DEMO, run_app

    async def connect(dialogs: "Dialogs") -> "Session":
        from lull._cli.guard import guard
        from lull_extensions.opening import create_session

        return guard(await create_session(_options(flags, rest, scratch, strict=False), dialogs))

    while True:
        first = FirstInput(piped, flags.demo).submit if piped or rest or flags.demo else None
        paths, cwd = Paths.locate(), Path.cwd()
        status = await run_app(
            connect, paths=paths, cwd=cwd, theme=flags.theme, pick_session=flags.resume, first_input=first
        )
        if status != DEMO:
            return status
        flags.demo, flags.resume, flags.session, flags.fork, flags.continue_last = True, False, None, None, False


async def _list_models(flags: Namespace, rest: list[str]) -> int:
    from dataclasses import replace

    from lull_extensions.opening import create_session

    session = await create_session(replace(_options(flags, rest), persist=False))
    try:
        await session.start()
        models, problems = await session.catalog.discover()
    finally:
        await session.close()
    for problem in problems:
        complain(problem)
    if not models:
        raise SetupError("no model can be used yet; set a provider's key, give --base-url, or run lull and choose")
    wanted = [model for model in models if all(word.lower() in model.name.lower() for word in session.words)]
    width = max((len(model.name) for model in wanted), default=0)
    for model in wanted:
        abilities = "".join(f"  {name}" for name in ("thinking", "images") if getattr(model, name))
        sys.stdout.write(f"{model.name:{width}}  {model.context_window:>9,} tokens{abilities}\n")
    return DONE


def _enter_folder_of(flags: Namespace) -> None:
    """One of the user's own sessions goes on in its own folder, wherever it is opened from."""
    from lull_runtime.storage.reader import read_header
    from lull_runtime.storage.store import Store

    store = Store(Paths.locate().sessions, Path.cwd())
    with suppress(LullError, OSError):  # opening the session reports these
        path = store.find(flags.session)
        if path.is_relative_to(store.root):
            flags.session, flags.extension = (
                str(path),
                [os.path.abspath(os.path.expanduser(e)) for e in flags.extension],
            )
            if os.environ.get("LULL_HOME"):  # it may be relative
                os.environ["LULL_HOME"] = str(Paths.locate().data)
            os.chdir(str(read_header(path).get("cwd")))
