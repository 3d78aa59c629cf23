"""`python -m farkle_agents` is the `farkle` command."""

from farkle_agents.cli import main

if __name__ == "__main__":
    main()
