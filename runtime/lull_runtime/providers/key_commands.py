"""Gets a key from a command that the user's settings name, such as a password manager's."""

import asyncio
import json
from datetime import datetime
from pathlib import Path

from lull_runtime.config.credentials import Credentials
from lull_runtime.config.keys import AwsKeys, Key, clean_key, has_passed
from lull_runtime.errors import LullError, SetupError
from lull_runtime.immutable import immutable
from lull_runtime.models import ProviderError
from lull_runtime.system.decoding import decode
from lull_runtime.system.environment import command_environment
from lull_runtime.system.programs import run_program_async
from lull_runtime.system.safe_text import one_line
from lull_runtime.system.shell import shell_path

_SECONDS = 120  # a password manager may be waiting for a fingerprint
_AWS_MARGIN = 60  # seconds before AWS keys expire
_LONGEST_KEY = 16_000
_ERROR_CHARS = 300


@immutable
class CommandKey:
    """The key that a command prints. The command runs once, and again when its key is refused or has expired."""

    provider: str
    command: str
    credentials: Credentials
    takes_aws_keys: bool

    async def fetch(self, refused: Key | None) -> Key:
        """Return the key to use now. Raises ProviderError."""
        # Requests that start together must not each make a password manager ask.
        async with self.credentials.command_locks.setdefault(self.command, asyncio.Lock()):
            key = self.credentials.printed_keys.get(self.command)
            expired = isinstance(key, AwsKeys) and has_passed(key.expires_at)
            if key is None or key == refused or expired:
                try:
                    key = await self._run()
                except (LullError, OSError) as error:
                    raise ProviderError(f"providers.{self.provider}.api_key_command: {error}", "auth") from None
                self.credentials.printed_keys[self.command] = key
                self.credentials.note_secret(key)
            return key

    async def _run(self) -> Key:
        # It runs outside the project, whose files must have no say in what it does.
        home = Path.home()
        argv = [shell_path(), "-c", self.command]
        result = await run_program_async(argv, cwd=home, env=command_environment(home), timeout=_SECONDS)
        if result.timed_out:
            raise SetupError(f"it did not end in {_SECONDS} s; it has no terminal to ask on, so unlock or log in first")
        printed = decode(result.stdout).text.strip()
        if not result.ok:
            complaint = decode(result.stderr).text
            if printed:
                complaint = complaint.replace(printed, "[key]")
            raise SetupError(
                f"it ended with status {result.status}: {one_line(complaint, _ERROR_CHARS) or 'no message'}"
            )
        if not printed:
            raise SetupError("it printed nothing; it must print the key")
        if printed.startswith("{"):
            if self.takes_aws_keys:
                return _aws_keys(printed)
            raise SetupError("it printed JSON; it must print the key alone")
        first_line = printed.splitlines()[0]  # `pass` and its like put notes below the secret
        if len(first_line) > _LONGEST_KEY:
            raise SetupError(f"it printed a line of over {_LONGEST_KEY:,} characters; it must print the key alone")
        return clean_key(first_line, "the first line that it printed")


def _aws_keys(printed: str) -> AwsKeys:
    """Read the JSON that AWS defines for a credential process."""
    try:
        found = json.loads(printed)
        expires_at = None
        if found.get("Expiration"):
            expires_at = datetime.fromisoformat(found["Expiration"]).timestamp() - _AWS_MARGIN
        key_id = clean_key(found["AccessKeyId"], "AccessKeyId")
        secret = clean_key(found["SecretAccessKey"], "SecretAccessKey")
        session_token = None
        if found.get("SessionToken"):
            session_token = clean_key(found["SessionToken"], "SessionToken")
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise SetupError("its JSON is not like that of `aws configure export-credentials`") from None
    return AwsKeys(key_id, secret, session_token, expires_at)
