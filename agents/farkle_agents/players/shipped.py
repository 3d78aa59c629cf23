"""The pretrained models that are installed with the package."""

import functools
from pathlib import Path

from farkle_agents.models.agent import ModelAgent, NeuralAgent
from farkle_agents.models.model_file import read_model
from farkle_env import FarkleError

MODELS = Path(__file__).parent / "models"
"""The directory of the pretrained model files."""
MODEL_FILES = {1: "solo.safetensors", 2: "two-players.safetensors", 4: "four-players.safetensors"}


def get_pretrained_path(players: int) -> Path:
    """Return the file of the pretrained model for `players`, or raise `FarkleError` if there is none."""
    if players not in MODEL_FILES:
        counts = ", ".join(map(str, MODEL_FILES))
        raise FarkleError(f"ppo has models for {counts} players, and none for {players}. Use `farkle train`.")
    return MODELS / MODEL_FILES[players]


@functools.cache
def _load_pretrained_model(players: int) -> NeuralAgent:
    return NeuralAgent.from_model(read_model(get_pretrained_path(players)), "ppo")


class PretrainedAgent(ModelAgent):
    """The agent `ppo`, which plays the pretrained model for the game's player count."""

    name = "ppo"
    actions = "compact"

    def get_model(self, players: int) -> NeuralAgent:
        """Return the pretrained model for `players`, or raise `FarkleError` if there is none."""
        return _load_pretrained_model(players)
