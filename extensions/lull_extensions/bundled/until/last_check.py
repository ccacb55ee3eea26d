"""What came of the check, stored in the session for a user who comes back later."""

from dataclasses import dataclass


@dataclass
class LastCheck:
    """It stands until the next run. Lists of sessions read it as the projection `last_check`."""

    passed: bool = False
    text: str = ""  # only ever shown; empty if the last run had no check
