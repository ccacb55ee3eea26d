"""Ends the process a few seconds after SIGTERM, whatever keeps it from closing in order."""

import os
import signal
import threading

GRACE_SECONDS = 6.0

is_running = False  # SIGTERM has arrived


def install() -> None:
    """Call this after `loop.add_signal_handler`. The loop still hears of the signal, through its wake-up socket."""
    signal.signal(signal.SIGTERM, _start)


def _start(number: int, frame: object) -> None:
    global is_running
    if is_running:
        return
    is_running = True
    timer = threading.Timer(GRACE_SECONDS, os._exit, [128 + number])
    timer.daemon = True
    timer.start()
