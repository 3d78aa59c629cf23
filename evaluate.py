"""Equivalent to `farkle evaluate`."""

import sys

from farkle_agents.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
