"""The process that refreshes a built-in sign-in, apart from the Lull that needs it.

Its arguments are the path of `auth.json` and the provider, and its input is the stale key. It prints a failure as JSON.
"""

import asyncio
import json
import sys
from pathlib import Path

from lull_runtime.config.credentials import Credentials
from lull_runtime.models import ProviderError
from lull_runtime.providers.sign_in.tokens import SignedInKey
from lull_runtime.providers.sign_in.ways import BUILT_IN


def main() -> None:
    """Refresh once."""
    path, provider = sys.argv[1:]
    key = SignedInKey(provider, BUILT_IN[provider], Credentials(Path(path)))
    try:
        asyncio.run(key.refresh_here(sys.stdin.read()))
    except ProviderError as error:
        print(json.dumps({"message": str(error), "kind": error.kind}))


if __name__ == "__main__":
    main()
