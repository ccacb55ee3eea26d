"""Keeps the garbage collector from holding up the keys."""

import gc
import time

_LONGEST_PAUSE = 0.005  # seconds. The next generation's collection would take four times as long
_GROWTH_WORTH_A_LOOK = 1.3
# Most of what a step or a frame makes is gone before a collection. A full one comes soon, and so finds little.
_THRESHOLDS = (3500, 2, 2)


class _PauseLimit:
    """After a slow collection, spares its survivors from all later ones.

    Most are a long session's entries and messages, which form no cycles and so are still freed when it is left.
    Those that do form cycles wait for `collect_spared`.
    """

    def __init__(self) -> None:
        self._began = 0.0
        self.has_spared = False  # since the last `collect_spared`
        self.survivors = 0  # of its last collection

    def __call__(self, phase: str, _: object) -> None:
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() - self._began > _LONGEST_PAUSE:
            spare_all()


_pause_limit = _PauseLimit()


def spare_all() -> None:
    """Keep all that exists now out of later collections. Call it often while much is built that will stay."""
    gc.freeze()
    _pause_limit.has_spared = True


def start_collecting() -> None:
    """Turn on the collector, which `run_app` turned off for the imports. What they made is never looked at again."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    if _pause_limit not in gc.callbacks:
        gc.callbacks.append(_pause_limit)
        gc.set_threshold(*_THRESHOLDS)


def collect_spared() -> None:
    """Free what was spared and has since become garbage, if much was spared. It is slow, so keys would wait."""
    limit = _pause_limit
    if not limit.has_spared:
        return
    if gc.get_freeze_count() > limit.survivors * _GROWTH_WORTH_A_LOOK:
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        limit.survivors = gc.get_freeze_count()
    limit.has_spared = False
