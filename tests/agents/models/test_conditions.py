"""A model plays only under its training conditions, through every entry point, unless it is named `any-rules:`."""

import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farkle_agents import evaluate, load, tournament
from farkle_agents.models.conditions import decode_observations
from farkle_agents.models.model_file import Model, read_model
from farkle_agents.players.shipped import MODEL_FILES, MODELS
from farkle_env import FarkleError, Positions, State, load_rules, observation_names
from helpers import STORED, any_rules, sample_decision_states, sample_legal_actions

STORED_MODEL_PATH = STORED / "run" / "model.safetensors"


MODEL_PATH = str(MODELS / MODEL_FILES[2])
MODEL_NAMES = ["ppo", "sample:ppo", MODEL_PATH, f"sample:{MODEL_PATH}"]
ENTRY_POINTS = {
    "load": lambda name, state: load(name, state.rules, state.players),
    "choose": lambda name, state: load(name).choose(state),
    "act": lambda name, state: load(name).act(Positions.of([state])),
    "evaluate": lambda name, state: evaluate(name, ["random"], 4, rules=state.rules, players=state.players),
    "opponent": lambda name, state: gym.make("Farkle-v0", rules=state.rules, opponents=[name] * (state.players - 1)),
}


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_entry_points_reject_other_rules_and_player_counts(name, entry_point):
    with pytest.raises(FarkleError, match=r"farkle_penalty 500, not 0.*any-rules:"):
        ENTRY_POINTS[entry_point](name, State((1,), rules={"farkle_penalty": 0}))
    for agent_name in (name, f"any-rules:{name}"):
        with pytest.raises(FarkleError, match=r"none for 3|not players=3"):
            ENTRY_POINTS[entry_point](agent_name, State((1,), scores=(0, 0, 0)))


@pytest.mark.parametrize("players", MODEL_FILES)
def test_builtin_ppo_predict_matches_model_file(players):
    positions = Positions.of(sample_decision_states(players=players))
    expected = load(MODELS / MODEL_FILES[players]).act(positions).tolist()
    agent = load("ppo")
    assert [agent.predict(observation) for observation in positions.observations()] == expected


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_predict_respects_supplied_mask(name):
    agent, rng = load(name), np.random.default_rng(0)
    for state in sample_decision_states(count=40):
        mask = state.action_mask("compact")
        if mask.sum() > 1:
            mask[load("ppo").predict(state.observation())] = 0
        assert mask[agent.predict(state.observation(), mask, rng)]


def test_predict_ignores_illegal_actions_in_supplied_mask():
    assert load("ppo").predict(State((1, 2, 3, 4, 6, 6)).observation(), np.ones(7)) == 1


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [
        (State((1,)).observation(), State((1,)).action_mask("keeps"), "actions='compact'"),
        (State((1,)).observation(), np.zeros(7), "none of the legal actions"),
        (State((1,), scores=(0, 0, 0)).observation(), None, r"shape \(27,\)"),
        ({"observation": State((1,)).observation()}, None, "not dict"),
        (State((1,)).observation() * 2 - 1, None, "count_1="),
        (State((1, 1, 1), rules="boxed").observation(), None, "keep_3=0.3 "),
        (State((1, 1, 1), rules={"min_bank": 2_000}).observation(), None, "bank_points=0 "),
        (State((1,), scores=(50, 0), rules={"target": 4_000}).observation(), None, "score_0=0.0125 "),
        (np.full(27, np.nan), None, "count_1=nan"),
    ],
)
def test_predict_rejects_input_from_other_environment(observation, mask, message):
    with pytest.raises(FarkleError, match=message):
        load(MODEL_PATH).predict(observation, mask)


def test_sampling_predict_matches_act_distribution():
    agent = load("sample:ppo")
    batches = [Positions.of([state] * 2_000, np.random.default_rng(0)) for state in sample_decision_states(count=100)]
    positions = min(batches, key=lambda batch: np.bincount(agent.act(batch)).max())
    expected = np.bincount(agent.act(positions), minlength=7) / 2_000
    assert expected.max() < 0.9
    rng = np.random.default_rng(1)
    actions = [agent.predict(observation, rng=rng) for observation in positions.observations()]
    assert np.bincount(actions, minlength=7) / 2_000 == pytest.approx(expected, abs=0.05)


@given(any_rules, st.integers(1, 4), st.integers(0, 1_000))
def test_decode_observations_accepts_raw_and_rejects_shifted_values(rules, players, seed):
    options = {"opponents": ["random"] * (players - 1)} if players > 1 else {}
    env = gym.make_vec("Farkle-v0" if players > 1 else "FarkleSolo-v0", 16, rules=rules, actions="compact", **options)
    (observations, info), rng = env.reset(seed=seed), np.random.default_rng(seed)
    for _ in range(40):  # next-step autoreset, so terminal observations are included
        observations, *_, info = env.step(sample_legal_actions(info["action_mask"], rng))
        assert (decode_observations(observations, rules, players).action_masks("compact") == info["action_mask"]).all()
    index = rng.integers(20 + 2 * players)
    observations[-1, index] += 0.0017
    with pytest.raises(FarkleError, match=observation_names(players)[index]):
        decode_observations(observations, rules, players)


@pytest.mark.parametrize("target", [10_000, 1_000_000])
def test_decode_observations_accepts_large_scores(target):
    state = State((1, 5), scores=(98_765_450, target - 50), turn_points=1_234_550, player=1, rules={"target": target})
    assert len(decode_observations(state.observation()[None], state.rules, 2)) == 1


def test_any_rules_model_matches_relabeled_model(tmp_path):
    model = read_model(MODELS / MODEL_FILES[2])
    Model(model.header.model_copy(update={"rules": load_rules("kcd")}), model.weights).save(tmp_path / "kcd")
    positions = Positions.of(sample_decision_states("kcd"))
    expected = load(tmp_path / "kcd").act(positions).tolist()
    for name in ("any-rules:ppo", f"any-rules:{MODEL_PATH}"):
        assert load(name).act(positions).tolist() == expected
        agent = load(name, rules="kcd")
        assert [agent.predict(observation) for observation in positions.observations()] == expected
    with pytest.raises(FarkleError, match="other rules"):
        load("ppo").act(positions)


@pytest.mark.parametrize("name", ["any-rules:sample:ppo", "sample:any-rules:ppo"])
def test_prefixes_combine_in_either_order(name):
    agent = load(name, rules="kcd")
    assert (agent.name, agent.sample, agent.any_rules) == (name, True, True)


def test_any_rules_prefix_appears_in_output(farkle):
    arguments = ("evaluate", "any-rules:ppo", "--against", "random", "--rules", "kcd", "--games", 10, "--no-exact")
    exit_code, text, _ = farkle(*arguments)
    assert exit_code == 0 and text.startswith("any-rules:ppo") and "rules kcd" in text
    result = json.loads(farkle(*arguments, "--json")[1])
    assert (result["agent"], result["rules"]) == ("any-rules:ppo", "kcd")
    names = {"any-rules:ppo", f"any-rules:{MODEL_PATH}"}
    assert {row.agent for row in tournament(sorted(names), 10, rules="kcd", exact=False).standings} == names


@pytest.mark.parametrize("prefix", ["sample:", "any-rules:", "sample:any-rules:"])
def test_prefix_accepts_only_models_and_imports_no_code(prefix, tmp_path):
    (tmp_path / "bot.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()\nagent = None\n")
    for name in ("max-score", f"{tmp_path / 'bot.py'}:agent"):
        with pytest.raises(FarkleError, match="must be followed by ppo or the path of a model"):
            load(prefix + name)
    assert not (tmp_path / "imported").exists()


def test_rejection_message_names_mismatch():
    with pytest.raises(FarkleError, match="none for 3"):
        load("ppo", players=3)
    with pytest.raises(FarkleError, match="other rules: target 10000, not 4000"):
        load("ppo").choose(State((1,), rules={"target": 4_000}))
    with pytest.raises(FarkleError, match="trained for 2 player"):
        evaluate(STORED_MODEL_PATH, players=4)
