"""`--list-models`: prints the models that can be used."""

from dataclasses import replace

from lull._process.console import DONE, print_error, print_line
from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_runtime.errors import SetupError


async def list_models(options: Options) -> int:
    """Print each model whose name holds all the words on the command line."""
    # Extensions can add providers, so it takes a started session to know them all.
    session = await create_session(replace(options, persist=False))
    try:
        await session.start()
        models, problems = await session.catalog.discover()
    finally:
        await session.close()
    for problem in problems:
        print_error(problem)
    if not models:
        raise SetupError("no model can be used yet; set a provider's key, give --base-url, or run lull and choose")

    for word in session.words:
        models = [model for model in models if word.lower() in model.name.lower()]
    width = max((len(model.name) for model in models), default=0)
    for model in models:
        line = f"{model.name:{width}}  {model.context_window:>9,} tokens"
        if model.thinking:
            line += "  thinking"
        if model.images:
            line += "  images"
        print_line(line)
    return DONE
