"""Batched game stepping, with callbacks to Python agents."""

from farkle_env.engine.engine import Engine
from farkle_env.engine.lineup import Lineup
