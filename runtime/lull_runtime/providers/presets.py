"""The providers that Lull knows by name."""

from dataclasses import dataclass, field

from lull_runtime.models import Api
from lull_runtime.providers.request_rules import RequestRules


@dataclass(frozen=True)
class Preset:
    """A built-in provider: where it is, what it speaks, and where its key is found."""

    title: str
    api: Api
    base_url: str
    key_variables: tuple[str, ...] = ()  # none for a local server
    models: tuple[str, ...] = ()  # the first is the default
    rules: RequestRules = field(default_factory=RequestRules)

    @property
    def local(self) -> bool:
        """Whether it is a server that users run themselves."""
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
