"""A prompt that a front end has put together from several parts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lull_runtime.messages import Image


@dataclass(frozen=True)
class Prompt:
    """The arguments for `Session.submit`."""

    text: str
    images: "list[Image]"
    literal: bool  # it goes to the model even if it looks like a /command or a !command
