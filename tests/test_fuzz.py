"""Every parser returns a valid result or raises FarkleError. `make fuzz` runs more examples."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from farkle_agents import load
from farkle_agents.games.records import read_records, write_records
from farkle_agents.training.config import TrainConfig, read_config
from farkle_env import FarkleError, Positions, Rules, State, load_rules
from farkle_env.agents.spec import AgentSpec
from helpers import SHORT_RULES, STORED, any_rules, sample_decision_states

WORDS = st.sampled_from(
    ["lite", "x2", "1e3", "1e99", "-50", "10,000", "nan", "true", "max-score", "~", "\0", "9" * 5_000]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.integers(0, 8) | st.floats() | st.text(max_size=8) | WORDS
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=3), max_leaves=6
)


def generate_fields(names):
    return st.dictionaries(st.sampled_from([*names, "format"]), VALUES, max_size=3)


def generate_mutations(content):
    edits = st.lists(
        st.tuples(st.integers(0, min(len(content), 1_500) - 1), st.binary(max_size=3)), min_size=1, max_size=3
    )

    def apply_edits(edits):
        result = bytearray(content)
        for index, replacement in edits:
            result[index : index + 1] = replacement
        return bytes(result)

    return edits.map(apply_edits)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def write_file(path, content):
    path.write_bytes(content)
    return path


def parse_or_none(parse, *arguments):
    """Return None for rejected input. Checks on the result run outside, so that their errors fail the test."""
    try:
        return parse(*arguments)
    except FarkleError:
        return None


@given(any_rules.map(dict) | generate_fields([*Rules.model_fields, "preset"]))
def test_rules_dict_round_trips_or_is_rejected(values):
    if rules := parse_or_none(load_rules, values):
        assert load_rules(rules.to_spec()) == rules and State((1,), rules=rules).moves()


@example((STORED / "run/config.yaml").read_bytes())
@example(b"opponents: ['threshold:1,000', a b, 'none']\nlayers: [1,024]\nlearning_rate: 1e-7\nseed: 1e30")
@given(
    generate_fields(TrainConfig.model_fields).map(lambda values: yaml.safe_dump(values).encode())
    | generate_mutations((STORED / "run/config.yaml").read_bytes())
)
def test_config_round_trips_or_is_rejected(directory, content):
    if config := parse_or_none(read_config, write_file(directory / "config.yaml", content)):
        assert read_config(write_file(directory / "round_trip.yaml", config.to_yaml().encode())) == config


@example(["search", ":", "1e3"])
@given(
    st.lists(
        st.sampled_from(["threshold", "search", "model", "sample", ":", "/", "~", ".zip", "-1"])
        | WORDS
        | st.text(max_size=3),
        max_size=4,
    )
)
def test_agent_name_loads_or_is_rejected(parts):
    if not AgentSpec.parse(name := "".join(parts)).is_python and (agent := parse_or_none(load, name)):
        assert agent.choose(State((1,))).keep == (1,)


@example((STORED / "run/model.safetensors").read_bytes())
@given(generate_mutations((STORED / "run/model.safetensors").read_bytes()))
def test_mutated_model_loads_or_is_rejected(directory, content):
    if agent := parse_or_none(load, write_file(directory / "model.safetensors", content)):
        assert agent.choose(State((1,), (0,) * agent.players, rules=agent.rules)).keep == (1,)


@example((STORED / "games.jsonl").read_bytes())
@given(
    generate_mutations((STORED / "games.jsonl").read_bytes())
    | generate_fields(["player", "roll", "keep", "bank", "scores", "rules", "players"])
)
def test_record_round_trips_or_is_rejected(directory, content):
    if isinstance(content, dict):
        content = (STORED / "games.jsonl").read_bytes().splitlines(keepends=True)[0] + json.dumps(content).encode()
    if records := parse_or_none(list, read_records(write_file(directory / "games.jsonl", content))):
        write_records(directory / "round_trip.jsonl", records)
        assert list(read_records(directory / "round_trip.jsonl")) == records


@example({"scores": [-500, 9_950], "farkles": [2, 1], "rules": "zilch"})
@given(generate_fields(State.__dataclass_fields__))
def test_state_round_trips_or_is_rejected(changes):
    if state := parse_or_none(State.from_dict, State((1, 5)).to_dict() | changes):
        assert State.from_json(state.to_json()) == state


@example("all", State((1, 5)))
@given(st.text("0123456789 ,bankrol", max_size=12) | st.text(), st.sampled_from(sample_decision_states(count=10)))
def test_move_text_round_trips_or_is_rejected(text, state):
    if move := parse_or_none(state.parse_move, text):
        assert move in state.moves() and state.parse_move(str(move)) == move


@given(st.lists(st.floats(width=32), min_size=27, max_size=27))
def test_arbitrary_observation_gives_legal_action_or_is_rejected(observation):
    positions = Positions.from_observations([observation], load_rules(SHORT_RULES), 2)
    try:
        action = load(STORED / "run").predict(np.array(observation))
    except FarkleError:
        assert not np.allclose(positions.observations()[0], observation, rtol=1e-6, atol=1e-6)
    else:
        assert positions.action_masks("compact")[0, action]
        assert np.allclose(positions.observations()[0, :24], observation[:24], rtol=1e-4, atol=1e-4)


RESOURCE_LIMITED_PROGRAM = """
import resource, sys
from farkle_agents.cli import main
with open("/proc/self/statm") as sizes:
    limit = int(sizes.read().split()[0]) * resource.getpagesize() + 300 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets RLIMIT_AS")
def test_expanding_input_is_rejected_within_memory_and_cpu_limits(tmp_path):
    alias_bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}*a{n}]\n" for n in range(30))
    (tmp_path / "alias_bomb.yaml").write_text(alias_bomb)
    with (
        zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
        bomb.open("data", "w") as data,
    ):
        for _ in range(600):
            data.write(bytes(2**20))
    for arguments, message in [
        (["train", "alias_bomb.yaml"], "aliases"),
        (["solve", "--rules", "/dev/zero"], "too large"),
        (["evaluate", "bomb.zip"], "the limit is"),
        (["replay", "/dev/zero"], "characters long"),
    ]:
        process = subprocess.run(
            [sys.executable, "-c", RESOURCE_LIMITED_PROGRAM, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert process.returncode == 2 and message in process.stderr, process.stderr
