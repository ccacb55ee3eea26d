"""Ranks tools against a few words of the model's."""

import math
import re
from collections.abc import Mapping

_WEIGHT_OF_NAME = 3  # against a word in the description
_STEM_LENGTH = 6
# Splits snake_case, kebab-case and camelCase. Chinese and Japanese have no spaces, so each character is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z\u3040-\u30ff\u4e00-\u9fff]+|\d+")


def rank(query: str, descriptions: Mapping[str, str]) -> list[str]:
    """The names of the tools that share a word with the query, the best first. A rare word counts for more."""
    in_name = {name: _stems(name) for name in descriptions}
    in_description = {name: _stems(text) for name, text in descriptions.items()}
    scores: dict[str, float] = {}
    for stem in sorted(_stems(query)):
        holders = [name for name in descriptions if stem in in_name[name] or stem in in_description[name]]
        for name in holders:
            rarity = math.log(1 + len(descriptions) / len(holders))
            weight = _WEIGHT_OF_NAME if stem in in_name[name] else 1
            scores[name] = scores.get(name, 0) + rarity * weight
    return sorted(scores, key=lambda name: (-scores[name], len(name), name))


def _stems(text: str) -> set[str]:
    return {_stem(word.casefold()) for word in _WORD.findall(text)}


def _stem(word: str) -> str:
    """Roughly what "create", "creates" and "creating", or "repository" and "repositories", have in common."""
    return re.sub(r"(?<=\w{3})(ies|ing|es|ed|s|e|y)$", "", word)[:_STEM_LENGTH]
