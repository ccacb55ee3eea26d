"""Turns the files that `read` cannot show as they are, notebooks and PDFs, into text."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import suppress

from lull_runtime import limits
from lull_runtime.errors import LullError, ToolError
from lull_runtime.system.encodings import Encoding, detect, legible
from lull_runtime.system.images import load_image
from lull_runtime.tools.notebooks import is_notebook_name, one_cell, parse_notebook, show_notebook
from lull_runtime.tools.types import ToolResult

MAX_BYTES = 64 * limits.MB
_MOST_PICTURES = 4
_PDF = b"%PDF-"
_PDF_HEADER_BYTES = 1024  # viewers allow other bytes before the header, and web servers do put them there


def is_document(name: str, start: bytes) -> bool:
    """Whether the file of this name, which starts with these bytes, may be a notebook or a PDF."""
    return _is_pdf(name, start) or is_notebook_name(name)


def _is_pdf(name: str, start: bytes) -> bool:
    if name.lower().endswith(".pdf"):
        return _PDF in start[:_PDF_HEADER_BYTES]
    return start.startswith(_PDF)


def document_text(name: str, data: bytes, aborted: threading.Event) -> Iterator[bytes] | None:
    """Return the text as blocks of UTF-8, made as they are asked for. Returns None for a damaged notebook."""
    if _is_pdf(name, data):
        return (legible(page).encode() for page in _pages(name, data, aborted))
    notebook = parse_notebook((detect(data) or Encoding()).read(data))
    if notebook is None:
        return None
    return iter([legible(show_notebook(notebook)).encode()])


def notebook_cell(name: str, data: bytes, number: int) -> ToolResult:
    """Return one cell of a notebook with all of its output, and its first pictures."""
    notebook = parse_notebook((detect(data) or Encoding()).read(data))
    if notebook is None:
        raise ToolError(f"{name}: not a notebook that can be read by cell; leave out cell")
    text, pictures = one_cell(notebook, number)
    images = []
    for picture in pictures[:_MOST_PICTURES]:
        with suppress(LullError):
            images.append(load_image(picture))
    if len(pictures) == 1 and not images:
        text += "\n[Its picture is not attached.]"
    elif len(images) < len(pictures):
        text += f"\n[{len(images)} of its {len(pictures)} pictures are attached.]"
    return ToolResult(legible(text), images=tuple(images), details={"summary": f"cell {number}"})


def _pages(name: str, data: bytes, aborted: threading.Event) -> Iterator[str]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its remarks on sloppy files would land on the screen
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        for number, page in enumerate(pages, 1):
            if aborted.is_set():
                return
            text = page.extract_text().strip() or "(no text: the page is blank or a picture)"
            yield f"[page {number} of {len(pages)}]\n{text}\n"
    except pypdf.errors.FileNotDecryptedError:
        raise ToolError(f"{name}: the PDF needs a password; ask the user for a copy without one") from None
    except Exception as error:  # pypdf meets a damaged file with errors of every class
        raise ToolError(f"{name}: a damaged PDF ({str(error)[:200]})") from error
