import asyncio
import os

import pytest


class Lifeline:
    """A named pipe that a command holds open: reading it ends only when the last of its processes has."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def is_released(self):
        try:
            return os.read(self.descriptor, 1) == b""
        except BlockingIOError:
            return False

    def wait_until_released(self):
        os.set_blocking(self.descriptor, True)
        assert os.read(self.descriptor, 1) == b""

    async def wait_for_a_line(self):
        with open(self.path, "wb"):  # a writer of our own, so that the read waits for the command's
            os.set_blocking(self.descriptor, True)
            assert await asyncio.to_thread(os.read, self.descriptor, 1) == b"\n"


@pytest.fixture
def lifeline(tmp_path):
    lifeline = Lifeline(tmp_path / "lifeline")
    yield lifeline
    os.close(lifeline.descriptor)
