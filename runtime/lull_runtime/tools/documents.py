"""Turns the files that `read` cannot show as they are, notebooks and PDFs, into text."""

import io
import logging
import threading
from collections.abc import Iterator

from lull_runtime import limits
from lull_runtime.errors import ToolError
from lull_runtime.system.encodings import Encoding, detect, legible
from lull_runtime.tools.notebooks import is_notebook_name, parse_notebook, show_notebook

MAX_BYTES = 64 * limits.MB
_PDF = b"%PDF-"


def is_document(name: str, start: bytes) -> bool:
    """Whether the file of this name, which starts with these bytes, may be a notebook or a PDF."""
    return start.startswith(_PDF) or is_notebook_name(name)


def document_text(name: str, data: bytes, aborted: threading.Event) -> Iterator[bytes] | None:
    """Return the text as blocks of UTF-8, made as they are asked for. Returns None for a damaged notebook."""
    if data.startswith(_PDF):
        return (legible(page).encode() for page in _pages(name, data, aborted))
    notebook = parse_notebook((detect(data) or Encoding()).read(data))
    if notebook is None:
        return None
    return iter([legible(show_notebook(notebook)).encode()])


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
