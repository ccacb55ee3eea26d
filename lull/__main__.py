"""`python -m lull`."""

from lull._cli.main import main

main()
