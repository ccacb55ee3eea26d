"""Deterministic test material: Markdown replies, source files and long sessions."""

import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from terminal import HISTORY_END, HISTORY_START, NEEDLE

VOCABULARY = (
    "the a of to and in parser buffer request handler returns value cache index module before after "
    "every stream token session reads writes error retry config path test function keeps small state"
)
WORDS = VOCABULARY.split()
INSTRUCTIONS = "# Working here\n\n" + "- Keep functions small, and run the tests before each commit.\n" * 30
NEEDLE_WORD = "heliotrope"
EPOCH_MS = 1_733_234_400_000
EPOCH_ISO = "2024-12-03T14:00:00.000Z"

Json = dict[str, object]


def sentence(rng: random.Random) -> str:
    """One sentence, sometimes with inline Markdown."""
    words = rng.choices(WORDS, k=rng.randint(8, 14))
    words[3] = rng.choice(["`{}`", "**{}**", "{}", "{}"]).format(words[3])
    return " ".join(words).capitalize() + "."


def source(rng: random.Random, functions: int) -> str:
    """Python source with this many functions."""
    template = 'def {}_{}(items: list[int]) -> int:\n    total = sum(items)  # {} {}\n    return total + len("{}")\n'
    return "\n".join(template.format(*rng.choices(WORDS, k=5)) for _ in range(functions))


def section(rng: random.Random) -> str:
    """About 750 bytes: a heading, a paragraph, a list and a code fence."""
    title = " ".join(rng.choices(WORDS, k=3)).title()
    prose = " ".join(sentence(rng) for _ in range(4))
    bullets = "".join(f"- {sentence(rng)}\n" for _ in range(3))
    return f"## {title}\n\n{prose}\n\n{bullets}\n```python\n{source(rng, 2)}```\n\n"


def markdown(size: int) -> str:
    """A Markdown reply of at least `size` characters."""
    rng = random.Random(1)
    text = ""
    while len(text) < size:
        text += section(rng)
    return text


def code(size: int) -> str:
    """Python source of at most `size` characters, in whole lines."""
    return source(random.Random(1), size // 90)[:size].rpartition("\n")[0] + "\n"


def fence(size: int) -> str:
    """That source in one code fence."""
    return f"```python\n{code(size)}```"


def table(rows: int) -> str:
    """A Markdown table."""
    rng = random.Random(1)
    body = "".join(f"| {row} | `{rng.choice(WORDS)}` | {sentence(rng)} |\n" for row in range(rows))
    return f"| Row | Name | Remark |\n| ---: | --- | --- |\n{body}"


def items(count: int) -> str:
    """A numbered Markdown list."""
    rng = random.Random(1)
    return "".join(f"{number + 1}. {sentence(rng)}\n" for number in range(count))


def paragraph(size: int) -> str:
    """One paragraph of about `size` characters."""
    rng = random.Random(1)
    return " ".join(sentence(rng) for _ in range(size // 50))[:size]


def cjk(size: int) -> str:
    """Paragraphs of about 2,000 two-cell characters, without a space to wrap at."""
    rng = random.Random(1)
    han, hiragana, hangul = range(0x4E00, 0x5A00), range(0x3041, 0x3094), range(0xAC00, 0xAD00)
    letters = [chr(point) for point in (*han, *hiragana, *hangul)]
    sentences = []
    for number in range(1, size // 25 + 1):
        sentences.append("".join(rng.choices(letters, k=24)) + "。")
        if number % 80 == 0:
            sentences.append("\n\n")
    return "".join(sentences)


def turn_label(turn: int) -> str:
    """The words by which a turn's question can be found in a request."""
    return f"Question {turn:05}"


def history(count: int, marked: bool = False) -> Iterator[Json]:
    """`count` pi messages, four per turn: question, read call, its result, Markdown answer."""
    rng = random.Random(2)
    zero = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0}
    usage = zero | {"input": 100, "output": 10, "totalTokens": 110, "cost": zero | {"total": 0}}
    assistant: Json = {"role": "assistant", "api": "openai-completions", "provider": "mock", "model": "mock"}
    assistant |= {"usage": usage, "timestamp": EPOCH_MS}

    def text(body: str) -> list[Json]:
        return [{"type": "text", "text": body}]

    turns = count // 4
    marks = {0: f" {HISTORY_START}", 10: f" {NEEDLE_WORD} {NEEDLE}"} if marked else {}
    for turn in range(turns):
        call = {"type": "toolCall", "id": f"call_{turn}", "name": "read", "arguments": {"path": f"src/m{turn}.py"}}
        result: Json = {"role": "toolResult", "toolCallId": call["id"], "toolName": "read", "isError": False}
        ending = f"Finished {HISTORY_END}" if turn == turns - 1 else "Finished."
        question = f"{turn_label(turn)}: {sentence(rng)}{marks.get(turn, '')}"
        yield {"role": "user", "content": text(question), "timestamp": EPOCH_MS}
        yield assistant | {"content": [*text(sentence(rng)), call], "stopReason": "toolUse"}
        yield result | {"content": text(source(rng, 6)), "timestamp": EPOCH_MS}
        yield assistant | {"content": text(section(rng) + ending), "stopReason": "stop"}


def chain(messages: Iterable[Json]) -> Iterator[Json]:
    """Wrap messages as session entries, each the child of the one before."""
    parent = None
    for index, message in enumerate(messages):
        key = f"{index:08x}"
        yield {"type": "message", "id": key, "parentId": parent, "timestamp": EPOCH_ISO, "message": message}
        parent = key


def write_jsonl(path: Path, rows: Iterable[Json]) -> Path:
    """Write one JSON object a line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_pi_session(path: Path, cwd: Path, count: int, marked: bool = False) -> Path:
    """Write a session of `count` messages that both agents can open."""
    header: Json = {"type": "session", "version": 3, "id": "0193a6c0-0000-7000-8000-000000000001"}
    header |= {"timestamp": EPOCH_ISO, "cwd": str(cwd)}
    return write_jsonl(path, [header, *chain(history(count, marked))])
