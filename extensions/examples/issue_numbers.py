"""Completes `#` with the numbers of the repository's open issues, as GitHub's `gh` lists them."""

from lull import ExtensionAPI, LullError, one_line


def setup(pi: ExtensionAPI) -> None:
    """Ask `gh` at the first `#`, and keep its answer until the next reload."""
    numbers: list[str] = []

    async def issues(prefix: str) -> list[str]:
        if not numbers:
            lines = ".[] | [.number, .title] | @tsv"  # the menu shows what follows a tab, and does not insert it
            listed = await pi.exec(["gh", "issue", "list", "--json", "number,title", "--jq", lines], timeout=10)
            if listed.exit_code:
                raise LullError(f"gh could not list the issues: {one_line(listed.output, 200)}")
            numbers[:] = listed.output.splitlines()
        return numbers

    pi.register_completion("#", issues)
