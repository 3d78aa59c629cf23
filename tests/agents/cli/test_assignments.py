import pytest
from hypothesis import given
from hypothesis import strategies as st

from farkle_agents.cli.assignments import parse_grid, parse_overrides
from farkle_agents.sweeps.grid import create_settings
from farkle_agents.training.config import TrainConfig


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["Learning-Rate = 3e-4", "steps=10,000"], {"learning_rate": 0.0003, "steps": 10_000}),
        (["steps=1,500,000", "exact=false"], {"steps": 1_500_000, "exact": False}),
        (["layers=128,128"], {"layers": [128, 128]}),
        (["layers=[1,024, 32]"], {"layers": [1_024, 32]}),
        (["layers=1,024"], {"layers": [1_024]}),
        (["layers=32", "activation=Tanh"], {"layers": [32], "activation": "tanh"}),
        (["opponents=threshold:300,random"], {"opponents": ["threshold:300", "random"]}),
        (["opponents=[]"], {"opponents": []}),
        (["opponents={random: 1, heuristic: 3}"], {"opponents": [{"heuristic": 3, "random": 1}]}),
        (["rules.target=2,500", "rules=zilch"], {"rules": {"preset": "zilch", "target": 2_500}}),
        (['rules={"target":2000}'], {"rules": {"target": 2_000}}),
        (["warm_start=runs/a=1,b #2"], {"warm_start": "runs/a=1,b #2"}),
    ],
)
def test_overrides_match_python_config(assignments, expected):
    assert TrainConfig().apply_overrides(parse_overrides(assignments)) == TrainConfig(**expected)


def parse_values(assignment):
    settings = create_settings(TrainConfig(), parse_grid([assignment]))
    return [value for setting in settings for value in setting.overrides.values()]


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("learning_rate=1e-3,3e-4", [0.001, 0.0003]),
        ("entropy=0,0.1,1", [0, 0.1, 1]),
        ("steps=10,000", [10_000]),
        ("steps=500,000,1,000,000", [500_000, 1_000_000]),
        ("steps=1e5,2e5", [100_000, 200_000]),
        ("steps=16,384", [16_384]),
        ("games=64,128", [64, 128]),
        ("batch_size=256,512,1,024", [256, 512, 1_024]),
        ("rules.target=2,500,5,000", [2_500, 5_000]),
        ("rules.min_bank=0,300,500", [0, 300, 500]),
        ("rules.four_alike=x2,1000", ["x2", 1_000]),
        ("layers=[64,64],[128],32", [[64, 64], [128], [32]]),
        ("opponents=random,[heuristic,threshold:300]", [["random"], ["heuristic", "threshold:300"]]),
        ("rules=kcd,{target: 2,000}", ["kcd", {"preset": "lite", "target": 2_000}]),
        ("warm_start=none,ppo", [None, "ppo"]),
    ],
)
def test_grid_values(assignment, expected):
    assert parse_values(assignment) == expected


@given(st.lists(st.integers(1_000, 10**9), min_size=1, max_size=4, unique=True))
def test_integers_without_separators_are_never_ambiguous(values):
    assert parse_values(f"steps={','.join(map(str, values))}") == values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep --set steps=100,000,200,000", "'100000200000' or '100000, 200000'"),
        ("sweep --set layers=128,64", "'[128, 64]' for one network, or '[128],[64]'"),
        ("sweep --set learning_rate=0,001", "ambiguous"),
        ("sweep --set entropy=0.1,1e-1", "same config"),
        ("sweep --set seed=1,2", "--seeds"),
        ("sweep --set batch_size=512,1000", "must divide"),
        ("sweep --set opponents=random,maxscore", "Did you mean 'max-score'"),
        ("sweep --set evaluation_games=0", "evaluation_games"),
        ("sweep --seeds 0", "seeds must be"),
        ("train --set learning_rate=1e-3,3e-4", "learning_rate"),
        ("train --set learning_rat=1", "Did you mean 'learning_rate'"),
        ("train --set rules.targt=50", "Did you mean 'rules.target'"),
        ("train --set target=50", "write rules.target=50"),
        ("train --set rules.preset=kcd", "write rules=kcd"),
        ("train --set layers=[64", "not valid YAML"),
        ("train --set steps", "KEY=VALUE"),
        ("train --set steps=1 --set STEPS=2", "twice"),
        ("train --set steps=1 --steps 2", "both"),
    ],
)
def test_invalid_assignment_creates_no_directory(arguments, message, farkle, tmp_path):
    exit_code, _, stderr = farkle(*arguments.split())
    assert exit_code == 2 and message in stderr and not list(tmp_path.iterdir())
