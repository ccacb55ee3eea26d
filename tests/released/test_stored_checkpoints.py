"""Checkpoints in version 1 of the per-file format still restore."""

import hashlib
import os
import tarfile
from pathlib import Path

from lull.testing import open_agent


async def test_what_an_undo_removed_comes_back(tmp_path):
    async with open_agent(folder=tmp_path, discover_extensions=True) as agent:
        store = agent.home / "extension-data/rewind"
        with tarfile.open(Path(__file__).with_name("checkpoints-v1.tar.gz")) as archive:
            archive.extractall(store, filter="data")
        (store / "project").rename(store / hashlib.sha256(os.fsencode(agent.cwd)).hexdigest()[:16])

        listed = await agent.prompt("/redo list")
        await agent.prompt(f"/redo {listed.text.split()[0]} --yes")

        assert (agent.cwd / "a.txt").read_text("utf-8") == "Größe\n"
        assert os.readlink(agent.cwd / "link") == "a.txt"
