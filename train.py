"""Equivalent to `farkle train`."""

import sys

from farkle_agents.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
