"""Model APIs behind one streaming interface."""

import sys

# httpx imports its own command line, and with it click, Rich and Pygments, unless that import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
