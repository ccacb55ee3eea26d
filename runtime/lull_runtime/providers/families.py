"""What a model's name tells of it: its context window, its thinking levels and whether it sees images."""

import re
from functools import lru_cache

from lull_runtime.immutable import immutable
from lull_runtime.models import THINKING_LEVELS, Model, ThinkingLevel


@immutable
class Family:
    """What the models whose ids match one pattern have in common."""

    window: int = 128_000
    max_output: int | None = None
    levels: str = ""  # the thinking levels that it accepts, with spaces between; none if it does not think
    images: bool = True
    thinks_by_budget: bool = False  # thinking is set as a number of tokens
    signs_history: bool = False  # its signatures cover the conversation before them
    thinks_by_template: bool = False  # on a server of one's own, its chat template switches thinking on and off


_ALL = "low medium high xhigh max"
_ON_OR_OFF = "off low medium high"
_BUDGET_LEVELS = "off minimal low medium high"
# The first match wins. Each vendor's last row takes the ids that are newer than this table.
_FAMILIES = (
    (r"claude-3", Family(200_000, 8_192)),
    (r"claude-opus-4([-.][01])?(-\d{8})?$", Family(200_000, 32_000, _BUDGET_LEVELS, thinks_by_budget=True)),
    (r"claude-\w+-4([-.][05])?(-\d{8})?$", Family(200_000, 64_000, _BUDGET_LEVELS, thinks_by_budget=True)),
    (r"claude-\w+-4[-.]6", Family(1_000_000, 128_000, "off low medium high max")),
    (r"claude-(opus|sonnet)-(4|5$)", Family(1_000_000, 128_000, f"off {_ALL}")),
    (r"claude-fable-5$", Family(1_000_000, 128_000, _ALL)),
    (r"claude-haiku-5[-.]5", Family(1_000_000, 128_000, f"off {_ALL}", signs_history=True)),
    (r"claude-", Family(1_000_000, 128_000, _ALL, signs_history=True)),
    (r"gpt-oss", Family(131_072, None, "low medium high", images=False)),
    (r"gpt-4\.1", Family(1_000_000)),
    (r"gpt-[34]|gpt-.*chat", Family()),
    (r"o[134]\b", Family(200_000, None, "low medium high")),
    (r"gpt-.*-pro", Family(272_000, None, "high")),
    (r"gpt-5(-|$)|gpt-.*codex", Family(272_000, None, "low medium high")),
    (r"gpt-5\.1", Family(272_000, None, "off low medium high")),
    (r"gpt-5", Family(272_000, None, "off low medium high xhigh")),
    # These take about a million tokens, but every token costs more once a prompt passes 272,000.
    (r"gpt-6-(luna|sol)", Family(272_000, None, f"off {_ALL}")),
    (r"gpt-\d", Family(272_000, None, _ALL)),
    (r"gemini-(1|2\.0)", Family(1_048_576)),
    (r"gemini-2\.5-pro", Family(1_048_576, None, "minimal low medium high", thinks_by_budget=True)),
    (r"gemini-2\.5", Family(1_048_576, None, _BUDGET_LEVELS, thinks_by_budget=True)),
    (r"gemini-", Family(1_048_576, None, "low medium high")),
    (r"deepseek-flash", Family(1_000_000, None, "off low high max")),
    (r"deepseek-v[4-9]", Family(1_000_000, None, "off high max", images=False)),
    (r"m(ag)?istral-(medium|small)-latest", Family(262_144, None, "off high")),
    (r"qwen-?3(?!.*(coder|instruct))|smollm3|glm-?(4\.[5-9]|5)", Family(levels=_ON_OR_OFF, thinks_by_template=True)),
    (r"kimi-k2\.[5-9]", Family(262_144, None, "low medium high")),
)
THINKING_BUDGETS = {"off": 0, "minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_384}


@lru_cache(256)
def family(model_id: str) -> Family:
    """Find the family of a model. An unknown one gets the defaults."""
    name = model_id.rpartition("/")[2].lower()
    name = re.sub(r"^([a-z]+\.){1,2}(?=claude|gpt)|@.*", "", name)  # as Bedrock and Vertex write ids
    for pattern, found in _FAMILIES:
        if re.match(pattern, name):
            return found
    return Family()


def model_from_name(provider: str, model_id: str, api: str) -> Model:
    """Describe a model as far as its name tells."""
    found = family(model_id)
    return Model(
        provider,
        model_id,
        api,
        context_window=found.window,
        max_output=found.max_output,
        thinking=bool(found.levels),
        images=found.images,
    )


def thinking_levels(model: Model) -> tuple[ThinkingLevel, ...]:
    """The levels that make a difference to this model, from the lowest up."""
    if not model.thinking:
        return ("off",)
    accepted = family(model.id).levels.split() or ["off", "low", "medium", "high"]
    return tuple(level for level in THINKING_LEVELS if level in accepted)


def nearest_level(model: Model, wanted: ThinkingLevel) -> ThinkingLevel:
    """The level itself if the model has it, else the next one up, else its highest."""
    accepted = thinking_levels(model)
    for level in accepted:
        if THINKING_LEVELS.index(level) >= THINKING_LEVELS.index(wanted):
            return level
    return accepted[-1]
