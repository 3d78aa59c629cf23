"""Agent name resolution, and module isolation between file agents."""

import copy
import importlib
import pickle
import shutil
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import gymnasium as gym
import pytest

from farkle_agents import evaluate, load, tournament
from farkle_env import FarkleError, Positions, State, as_agent
from farkle_env.agents import spec as agent_spec
from farkle_env.agents.spec import AgentSpec
from helpers import STORED

STATE = State(dice=(1, 1, 1, 2, 3, 5))
BOT_TEMPLATE = """
import importlib, pathlib, pickle, sys
{import_statement}

class Bot:
    def choose(self, state):
        {move_statement}
        return state.moves()[model.INDEX]
"""
# The path of the module, the statement at import time, and the statement at move time.
IMPORT_STYLES = {
    "top level": ("model.py", "import model", ""),
    "in a function": ("model.py", "", "import model"),
    "importlib": ("model.py", "", "model = importlib.import_module('model')"),
    "pickle": ("model.py", "model = pickle.loads(b'cmodel\\nModel\\n.')", ""),
    "package": ("nets/__init__.py", "import nets as model", ""),
    "namespace package": ("nets/model.py", "", "from nets import model"),
    "sys.path": ("src/model.py", "sys.path.append(str(pathlib.Path(__file__).parent / 'src'))", "import model"),
    **({"lazy": ("model.py", "lazy import model", "")} if sys.version_info >= (3, 15) else {}),
}


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_bot(directory, move_index, style="top level"):
    module_path, import_statement, move_statement = IMPORT_STYLES[style]
    path = Path(directory, module_path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"INDEX = {move_index}\nclass Model:\n    INDEX = INDEX\n")
    source = BOT_TEMPLATE.format(import_statement=import_statement, move_statement=move_statement)
    Path(directory, "bot.py").write_text(source)
    return f"{directory}/bot.py:Bot"


@pytest.mark.parametrize("style", IMPORT_STYLES)
def test_file_agents_import_isolated_modules(style):
    search_path = list(sys.path)
    agents = [load(write_bot(f"bot{index}", index, style)) for index in range(2)]
    for copy_agent in (lambda agent: agent, copy.copy, copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))):
        assert [copy_agent(agent).choose(STATE) for agent in agents] == list(STATE.moves()[:2])
    assert sys.path == search_path and not {"model", "nets"} & sys.modules.keys()


def test_host_module_is_shared_only_if_same_file(monkeypatch):
    same_directory, other_directory = write_bot("first", 0), write_bot("second", 1)
    monkeypatch.syspath_prepend("first")
    model = importlib.import_module("model")
    try:
        model.INDEX = 2
        assert [load(name).choose(STATE) for name in (other_directory, same_directory)] == list(STATE.moves()[1:3])
        assert sys.modules["model"] is model
    finally:
        del sys.modules["model"]


def test_reloading_reads_edited_modules():
    agents = [load(write_bot("bot", index)) for index in range(2)]
    assert [agent.choose(STATE) for agent in agents] == list(STATE.moves()[:2])


def test_pickled_batch_agent_keeps_interface_and_state():
    write_bot("bot", 1)
    Path("bot/bot.py").write_text("""
from farkle_env import BatchAgent

class Bot(BatchAgent):
    offset = 0

    def act(self, positions: Undefined) -> Undefined:
        import model
        return [state.action_of(state.moves()[model.INDEX + self.offset]) for state in positions.states()]
""")
    agent = load("bot/bot.py:Bot")
    agent.offset = 2
    payload = pickle.dumps(agent)
    shutil.rmtree("bot")
    restored = pickle.loads(payload)
    assert restored.name == "bot/bot.py:Bot"
    assert restored.act(Positions.of([STATE])) == [STATE.action_of(STATE.moves()[3])]


def test_annotations_are_not_evaluated():
    def choose_action(observation: Undefined, mask, rng: Undefined):  # noqa: F821
        return rng.choice(mask.nonzero()[0])

    assert as_agent(choose_action).choose(STATE) in STATE.moves()


@pytest.mark.parametrize(
    ("name", "kind", "target", "argument"),
    [
        (" Threshold: 300", "registered", "threshold", "300"),
        ("builtin:sample:a.py:b", "registered", "sample", "a.py:b"),
        ("a/b.py:Bot", "file", "a/b.py", "Bot"),
        ("a.b:Bot", "module", "a.b", "Bot"),
        ("./ppo", "model", "./ppo", None),
        (Path("ppo"), "model", "ppo", None),
    ],
)
def test_spec_parses_into_kind_target_and_argument(name, kind, target, argument):
    spec = AgentSpec.parse(name)
    assert (spec.kind, spec.target, spec.argument) == (kind, target, argument)


@pytest.mark.parametrize(("name", "directory"), [("ppo", "run"), ("random", "run/checkpoints"), ("json:loads", "run")])
def test_name_matching_model_path_is_rejected(name, directory):
    shutil.copytree(STORED / directory, name)
    for use_name in (load, lambda name: tournament([name, "heuristic"], 4, exact=False)):
        with pytest.raises(FarkleError, match=f"'{name}' is ambiguous"):
            use_name(name)


def test_explicit_names_and_default_opponents_are_not_ambiguous():
    shutil.copytree(STORED / "run", "max-score")
    Path("heuristic").mkdir()
    names = ["./max-score", Path("max-score"), "builtin:max-score", "heuristic"]
    assert [type(load(name)).__name__ for name in names] == ["NeuralAgent", "NeuralAgent", "MaxScore", "Heuristic"]
    assert gym.make("farkle_env:Farkle-v0").unwrapped.engine.lineup.agents[0].name == "max-score"
    assert evaluate("./max-score", games=10, exact=False).results[-1].opponent == "max-score"


def test_name_registered_by_two_packages_is_rejected(monkeypatch):
    entry_points = [EntryPoint("bot", f"{package}:Bot", "farkle.agents") for package in ("first", "second")]
    monkeypatch.setattr(agent_spec, "entry_points", lambda group: entry_points)
    monkeypatch.setattr(agent_spec, "get_entry_points", agent_spec.get_entry_points.__wrapped__)
    with pytest.raises(FarkleError, match="first:Bot and second:Bot"):
        load("bot")


def test_as_agent_renames_without_mutating_original():
    agent = load("random")
    assert (as_agent(agent, name="baseline").name, agent.name) == ("baseline", "random")
