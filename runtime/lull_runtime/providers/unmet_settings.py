"""Finds the settings that cannot take effect with a model, so that none is dropped without a word."""

from collections.abc import Iterator

from lull_runtime.config.settings import ModelSettings
from lull_runtime.models import Model, ThinkingLevel
from lull_runtime.providers.families import nearest_level
from lull_runtime.providers.listings import Facts

# The fields that make up the conversation, in any format. `body` in the settings cannot replace them.
RESERVED_FIELDS = ("model", "stream", "tools", "messages", "input", "contents", "system", "instructions")


def unmet_thinking(model: Model, level: ThinkingLevel) -> str | None:
    """Why the model will not think at the level that the user asked for, if it will not."""
    used = nearest_level(model, level)
    if used == level:
        return None
    if model.thinking:
        return f'{model.name} has no thinking level "{level}", so "{used}" is used.'
    return (
        f'Thinking "{level}" has no effect, because {model.name} is not known to think.'
        f" If it does, set thinking = true under {_table(model)} in settings.toml."
    )


def unmet_settings(
    model: Model, wanted_window: int, configured: ModelSettings, facts: Facts, omitted: tuple[str, ...]
) -> Iterator[str]:
    """Yield a warning for each setting of the model that its server or its route will not follow."""
    if wanted_window > model.context_window:
        yield (
            f"Ollama runs {model.id} with a window of {model.context_window:,} tokens and cuts longer prompts, so that"
            f" is used in place of {wanted_window:,}. To raise it, start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
        )
    elif facts.context_window and not facts.window_is_guess and wanted_window > facts.context_window:
        yield f"{model.name} has a window of {facts.context_window:,} tokens, its server says, not {wanted_window:,}."
    for name in configured.body:
        if name in RESERVED_FIELDS:
            yield f"{_table(model)}: body.{name} is ignored, because Lull sets that field itself."
        elif name in omitted:
            yield f"{_table(model)}: body.{name} is ignored, because {model.provider} does not take it."
    if configured.max_output and "max_output_tokens" in omitted:
        yield f"{_table(model)}: max_output is ignored, because {model.provider} does not take it."


def _table(model: Model) -> str:
    return f'[providers.{model.provider}.models."{model.id}"]'
