"""The providers that Lull knows by name, and what it knows of model families."""

import re
from dataclasses import dataclass

from lull_runtime.models import THINKING_LEVELS, Api, Model, ThinkingLevel


@dataclass(frozen=True)
class Preset:
    title: str
    api: Api
    base_url: str
    key_variables: tuple[str, ...] = ()  # none for a local server
    models: tuple[str, ...] = ()  # the first is the default

    @property
    def local(self) -> bool:
        return not self.key_variables


PRESETS = {
    "anthropic": Preset(
        "Anthropic",
        "anthropic",
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        ("claude-opus-5-5", "claude-sonnet-5-5", "claude-haiku-5-5", "claude-opus-5-6", "claude-sonnet-5-6"),
    ),
    "openai": Preset(
        "OpenAI", "openai-responses", "https://api.openai.com/v1", ("OPENAI_API_KEY",), ("gpt-6.2-sol", "gpt-6-luna")
    ),
    "google": Preset(
        "Google Gemini",
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("gemini-4-argon", "gemini-3.8-flash"),
    ),
    "openrouter": Preset(
        "OpenRouter",
        "openai-chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        ("moonshotai/kimi-k2.7-code",),
    ),
    "deepseek": Preset(
        "DeepSeek",
        "openai-chat",
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        ("deepseek-v4-pro", "deepseek-flash"),
    ),
    "groq": Preset(
        "Groq",
        "openai-chat",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        ("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
    ),
    "mistral": Preset(
        "Mistral",
        "openai-chat",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        ("mistral-medium-latest", "mistral-small-latest"),
    ),
    "ollama": Preset("Ollama", "openai-chat", "http://localhost:11434/v1"),
    "llamacpp": Preset("llama.cpp", "openai-chat", "http://127.0.0.1:8080/v1"),
    "lmstudio": Preset("LM Studio", "openai-chat", "http://127.0.0.1:1234/v1"),
}
ALIASES = {"gemini": "google", "llama.cpp": "llamacpp", "lm-studio": "lmstudio"}


@dataclass(frozen=True)
class Family:
    window: int = 128_000
    max_output: int | None = None
    levels: str = ""  # the thinking levels that it accepts; none if it does not think
    images: bool = True
    budget: bool = False  # thinking is set as a number of tokens
    bound: bool = False  # its signatures cover the conversation before them


_ALL = "low medium high xhigh max"
# The first match wins. Each vendor's last row takes the ids that are newer than this table.
_FAMILIES = (
    (r"claude-3", Family(200_000, 8_192)),
    (r"claude-opus-4([-.][01])?(-\d{8})?$", Family(200_000, 32_000, "off minimal low medium high", budget=True)),
    (r"claude-\w+-4([-.][05])?(-\d{8})?$", Family(200_000, 64_000, "off minimal low medium high", budget=True)),
    (r"claude-\w+-4[-.]6", Family(1_000_000, 128_000, "off low medium high max")),
    (r"claude-(opus|sonnet)-(4|5$)", Family(1_000_000, 128_000, f"off {_ALL}")),
    (r"claude-fable-5$", Family(1_000_000, 128_000, _ALL)),
    (r"claude-haiku-5[-.]5", Family(1_000_000, 128_000, f"off {_ALL}", bound=True)),
    (r"claude-", Family(1_000_000, 128_000, _ALL, bound=True)),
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
    (r"gemini-2\.5-pro", Family(1_048_576, None, "minimal low medium high", budget=True)),
    (r"gemini-2\.5", Family(1_048_576, None, "off minimal low medium high", budget=True)),
    (r"gemini-", Family(1_048_576, None, "low medium high")),
    (r"deepseek-flash", Family(1_000_000, None, "off low high max")),
    (r"deepseek-v[4-9]", Family(1_000_000, None, "off high max", images=False)),
    (r"m(ag)?istral-(medium|small)-latest", Family(262_144, None, "off high")),
    (r"kimi-k2\.[5-9]", Family(262_144, None, "low medium high")),
)
BUDGETS = {"off": 0, "minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_384}


def family(model_id: str) -> Family:
    name = model_id.rpartition("/")[2].lower()
    return next((found for pattern, found in _FAMILIES if re.match(pattern, name)), Family())


def describe(provider: str, model_id: str, api: str) -> Model:
    """The model, as far as its name tells."""
    found = family(model_id)
    return Model(provider, model_id, api, found.window, found.max_output, bool(found.levels), found.images)


def thinking_levels(model: Model) -> tuple[ThinkingLevel, ...]:
    """The levels that make a difference to this model."""
    accepted = (family(model.id).levels or "off low medium high").split() if model.thinking else ["off"]
    return tuple(level for level in THINKING_LEVELS if level in accepted)


def nearest_level(model: Model, wanted: ThinkingLevel) -> ThinkingLevel:
    """The level itself if the model has it, else the next one up, else its highest."""
    accepted = thinking_levels(model)
    return next(
        (level for level in THINKING_LEVELS[THINKING_LEVELS.index(wanted) :] if level in accepted), accepted[-1]
    )
