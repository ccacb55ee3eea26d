"""What the collector spares, to keep its pauses short, is still freed in the end."""

import subprocess
import sys

PROGRAM = """
import gc, weakref
from lull_tui import collector

class Cycle:
    def __init__(self):
        self.me = self

collector.start_collecting()
collector._LONGEST_PAUSE = -1  # every collection counts as slow
cycle = Cycle()
is_alive = weakref.ref(cycle)
gc.collect()
del cycle
gc.collect()
print(is_alive() is not None)
collector.collect_spared()
print(is_alive() is not None)
"""


def test_a_cycle_that_was_spared_is_freed_later():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)

    assert printed.split() == ["True", "False"]
