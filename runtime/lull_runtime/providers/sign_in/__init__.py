"""Signing in through a browser.

`ways` says what a way of signing in is. It is run with a `flow`, which gets the browser's answer from `redirects` and
talks to servers through `http`. `tokens` refreshes and revokes what it yielded.
"""
