"""The opponent pools of a training run."""

import functools

from farkle_agents.models.agent import NeuralAgent
from farkle_agents.models.model_file import Model
from farkle_agents.training.config import TrainConfig
from farkle_env import Pool
from farkle_env.agents import resolve_agent


class OpponentPools:
    """One pool for each opponent seat: its configured agents and, in self-play, the learner's latest snapshots."""

    def __init__(self, config: TrainConfig) -> None:
        self._config = config
        load_agent = functools.cache(resolve_agent)  # seats share an agent, so that it is queried in one batch
        self._configured_weights = [
            {load_agent(name): weight for name, weight in weights.items()} for weights in config.opponent_weights
        ]
        self.pools = [Pool(weights) for weights in self._configured_weights]
        self.snapshots: list[Model] = []

    def add_snapshot(self, model: Model) -> None:
        """Add `model` to each pool and evict the oldest snapshot beyond `self_play_copies`, if self-play is on."""
        if not (fraction := self._config.self_play):
            return
        self.snapshots = [*self.snapshots, model][-self._config.self_play_copies :]
        agents = [NeuralAgent.from_model(snapshot, "snapshot") for snapshot in self.snapshots]
        for pool, weights in zip(self.pools, self._configured_weights, strict=True):
            scale = (1 - fraction) / sum(weights.values())
            scaled_weights = {agent: scale * weight for agent, weight in weights.items()}
            pool.replace(scaled_weights | dict.fromkeys(agents, fraction / len(agents)))
