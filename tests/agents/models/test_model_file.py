import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from farkle_agents import load
from farkle_agents.models.model_file import read_tensors, write_tensors
from farkle_env import FarkleError
from helpers import STORED

STORED_MODEL_PATH = STORED / "run" / "model.safetensors"


def test_model_plays_without_torch():
    program = "import sys; sys.modules['torch'] = None; from farkle_agents.cli import main; main(sys.argv[1:])"

    def run_without_torch(*arguments):
        return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)

    assert json.loads(run_without_torch("evaluate", STORED_MODEL_PATH, "--games", "50", "--no-exact", "--json").stdout)[
        "results"
    ]
    train_result = run_without_torch("train")
    assert train_result.returncode == 2 and 'pip install ".[train]"' in train_result.stderr


@pytest.mark.parametrize(
    ("tensors", "header", "message"),
    [
        ({}, {"format": 4}, "Upgrade"),
        ({}, {"format": 2, "activation": "softplus"}, "activation"),
        ({}, {"players": 3}, "do not match"),
        ({}, {"rules": "/etc/passwd"}, "rules"),
        ({"actor.0.bias": np.zeros(3, np.float32)}, {}, "do not match"),
        ({"actor.4.bias": np.array([np.nan], np.float32)}, {}, "not finite"),
    ],
)
def test_load_rejects_invalid_header_or_tensors(tensors, header, message, tmp_path):
    weights, fields = read_tensors(STORED_MODEL_PATH, 1)
    write_tensors(tmp_path / "model.safetensors", weights | tensors, fields | header)
    with pytest.raises(FarkleError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "model.zip"])
@pytest.mark.parametrize(
    "content",
    [b"", STORED_MODEL_PATH.read_bytes()[:-10], pickle.dumps([1]), b"PK\x03\x04 truncated"],
    ids=["empty", "truncated", "pickle", "zip"],
)
def test_load_rejects_corrupt_file(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FarkleError, match="corrupt"):
        load(tmp_path / name)
