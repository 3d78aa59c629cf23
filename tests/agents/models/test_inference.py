"""A model's moves do not depend on the batch, nor on the entry point that computes them."""

import gymnasium as gym
import numpy as np
import pytest

from farkle_agents.models.afterstates import compute_afterstate_features, get_feature_count
from farkle_agents.models.agent import NeuralAgent
from farkle_agents.models.conditions import TrainingConditions
from farkle_agents.models.network import AFTERSTATE_POLICY, MASKED_POLICY, Network
from farkle_env import BatchAgent, FarkleError, Move, Pool, State, as_agent, load_rules
from farkle_env.core import ACTION_COUNTS, get_observation_size
from farkle_env.engine import Engine


def create_agent(actions="compact", players=2, policy_type=AFTERSTATE_POLICY, sample=False, seed=0):
    rng, has_afterstates = np.random.default_rng(seed), policy_type == AFTERSTATE_POLICY
    input_size = get_feature_count(players) if has_afterstates else get_observation_size(players)
    shapes = [(70, input_size), (1 if has_afterstates else ACTION_COUNTS[actions], 70)]
    layers = [(rng.normal(0, 0.3, shape), rng.normal(size=shape[0])) for shape in shapes]
    conditions = TrainingConditions(load_rules(), players, actions)
    agent = NeuralAgent(Network.from_layers(layers, "ReLU", policy_type), conditions, f"model {seed}")
    agent.sample = sample
    return agent


class QueriedAgent(BatchAgent):
    """Makes the engine query a model for each move."""

    def __init__(self, model):
        self.model, self.name, self.actions = model, model.name, model.actions

    def act(self, positions):
        return self.model.act(positions)


def start_engine(agents, game_count=100, **callbacks):
    engine = Engine("lite", agents, game_count, **callbacks)
    engine.set_start_states("random")
    engine.seed(engine.all_indices, range(game_count))
    engine.reset(engine.all_indices)
    return engine


@pytest.mark.parametrize("policy_type", [AFTERSTATE_POLICY, MASKED_POLICY])
@pytest.mark.parametrize(("actions", "players"), [("compact", 2), ("keeps", 1), ("keeps", 8)])
def test_every_entry_point_selects_the_action_with_the_highest_logit(actions, players, policy_type):
    agent, engine = create_agent(actions, players, policy_type), start_engine([None] * players, 300)
    engine.advance(engine.all_indices)
    positions = engine.get_positions(np.flatnonzero(engine.games["status"] == 0))
    masks = positions.action_masks(actions)
    logits = np.full(masks.shape, -np.inf)
    if policy_type == AFTERSTATE_POLICY:
        batch = compute_afterstate_features(positions, masks)
        logits[batch.state_indices, batch.actions] = agent.network.compute_outputs(batch.features)[:, 0]
    else:
        np.copyto(logits, agent.network.compute_outputs(positions.observations()), where=masks != 0)
    expected, order = logits.argmax(axis=1), np.random.default_rng(0).permutation(len(positions))[:77]
    assert np.array_equal(agent.act(positions), expected)
    assert np.array_equal(agent.act(positions.take(order)), expected[order])
    assert [agent.predict(observation) for observation in positions.observations()] == expected.tolist()
    assert [state.action_of(agent.choose(state), actions) for state in positions.states()] == expected.tolist()


def test_choose_validates_the_state():
    agent = create_agent()
    assert agent.choose(State(scores=(20_000, 0))) == Move(())
    with pytest.raises(FarkleError, match="no move before a roll"):
        agent.choose(State())
    with pytest.raises(FarkleError, match="other rules"):
        agent.choose(State((1,), rules="kcd"))
    with pytest.raises(FarkleError, match="players=3"):
        agent.choose(State((1,), (0, 0, 0)))


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.parametrize(("actions", "players"), [("compact", 1), ("keeps", 2), ("compact", 3)])
def test_whole_turns_equal_a_query_for_each_move(actions, players, sample):
    models = [create_agent(actions, players, sample=sample, seed=seed) for seed in range(2)]
    engines = [
        start_engine([Pool([*models, "max-score"])] * players),
        start_engine([Pool([*models, "max-score"])] * players, roll_callback=lambda positions, rolls: None),
        start_engine([Pool([*map(QueriedAgent, models), "max-score"])] * players),
    ]
    assert [engine.lineup.batches_turns for engine in engines] == [True, True, False]
    for engine in engines:
        engine.advance(engine.all_indices)
        assert engine.games["status"].all()
        for field in ("scores", "round", "decision_count"):
            assert np.array_equal(engine.games[field], engines[0].games[field])


def test_a_model_does_not_regroup_the_batches_of_a_python_agent():
    def record_batch_sizes(model):
        sizes = []

        def select_actions(observations, masks):
            sizes.append(len(masks))
            return masks.argmax(axis=1)

        env = gym.make_vec(
            "farkle_env:Farkle-v0", 50, opponents=[model, as_agent(select_actions, "compact", batch=True)]
        )
        env.reset(seed=0)
        return sizes

    model = create_agent(players=3)
    assert record_batch_sizes(model) == record_batch_sizes(QueriedAgent(model)) != []
