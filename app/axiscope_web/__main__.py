"""`python -m axiscope_web` is the `axiscope` command."""

from axiscope_web.cli import main

main()
