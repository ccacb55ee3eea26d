"""Runs a session: the driver, runs and their steps, the inbox, the idle queue and compaction."""
