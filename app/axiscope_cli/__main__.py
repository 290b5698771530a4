"""`python -m axiscope_cli` is the `axiscope` command."""

from axiscope_cli.commands import main

main()
