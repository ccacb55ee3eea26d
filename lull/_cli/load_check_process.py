"""The process of a trial load. It writes its reports into its scratch home."""

import json
import logging
import os
import sys
import threading
import time
from dataclasses import asdict
from typing import NoReturn

from lull._cli import process
from lull._cli.guard import guard
from lull_extensions.extension import Extension
from lull_extensions.host import Host
from lull_extensions.install.load_check import Report
from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_runtime.errors import LullError
from lull_runtime.events import ExtensionError, Notice, Notification
from lull_runtime.messages import Json
from lull_runtime.providers.scripted import ScriptedModel, say
from lull_runtime.system import files


async def probe(order: Json) -> int:
    sys.path += order["folders"]
    model = ScriptedModel()
    model.otherwise = say("Done.")
    providers = {model.info.provider: (model, [model.info])}
    options = Options(model=model.info.name, providers=providers, extensions=order["paths"], strict=False, trust=False)
    session = guard(await create_session(options))
    logging.disable()
    host, reports = session._host, {name: Report(name) for name in order["ids"]}

    def blame(name: str, error: str) -> None:
        if error not in (errors := reports.setdefault(name, Report(name)).errors):
            errors.append(error)

    def hear(event: Notice) -> None:
        if isinstance(event, ExtensionError) and event.during != "load":
            blame(event.extension, f"{event.error} (in {event.during})")
        elif isinstance(event, Notification) and event.extension in reports:
            reports[event.extension].notes.append(event.text[:300])

    def finish() -> NoReturn:
        for failure in host.lifecycle.failures:
            if failure.extension in order["ids"]:
                blame(failure.extension, failure.error)
        files.write_whole(session.paths.data / "reports.json", json.dumps([*map(asdict, reports.values())]).encode())
        os._exit(0)

    def time_out() -> None:
        while not (host.ready.is_set() or any(e.id in reports for e in host.loaded)):  # the others' time is not theirs
            time.sleep(0.02)
        time.sleep(order["seconds"])
        caller = host.caller
        loading = [f"the setup of {extension.id}" for extension in host.loaded if extension.in_setup]
        busy = "; ".join(loading or ([caller.stepping] if caller.stepping else caller.running() or session.status()))
        name = next((e.id for e in host.loaded if f" of {e.id};" in f"{busy};"), order["ids"][0])
        blame(name, f"still busy after {order['seconds']:g} s, in {busy or 'its own code'}; use pi.spawn for long work")
        finish()

    threading.Thread(target=time_out, daemon=True).start()
    session.listen(hear)
    try:
        await (session.start() if order["start"] else host.lifecycle.load())
    except LullError as error:
        blame(order["ids"][0], str(error))
    for name in reports.keys() - {info.id for info in session.extensions()}:
        blame(name, "it was not found")
    for extension in host.loaded:
        if extension.id in reports:
            reports[extension.id].registered = _registered(host, extension)
    if host.runtime.started:
        await session.wait_for_idle()
    await session.close()
    finish()


def _registered(host: Host, extension: Extension) -> dict[str, list[str]]:
    parts = {
        "tools": list(extension.tools),
        "commands": [f"/{name}" for name in extension.commands],
        "events": list(extension.handlers),
        "flags": [f"--{flag.name}" for flag in host.flags.registered.values() if flag.extension == extension.id],
        "shortcuts": list(extension.shortcuts),
        "policies": [getattr(policy, "__name__", "policy") for policy in extension.policies],
        "redactors": [getattr(redactor, "__name__", "redactor") for redactor in extension.redactors],
        "providers": extension.providers,
        "renderers": list(extension.renderers),
        "states": list(extension.states),
        "ui": list(extension.descriptors),
        "channels": list(extension.channels),
    }
    return {kind: list(names) for kind, names in parts.items() if names}


if __name__ == "__main__":
    process.run(probe(json.loads(sys.argv[1])))
