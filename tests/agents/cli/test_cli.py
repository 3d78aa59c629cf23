import io
import json
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, SHORT_RULES, STORED


@pytest.mark.parametrize("spec", ["verbose.py:play", "verbose:play"])
def test_evaluate_json_excludes_agent_output(spec, farkle, tmp_path):
    (tmp_path / "verbose.py").write_text(
        "print('imported')\ndef play(observation, mask):\n    print('called')\n    return mask.argmax()\n"
    )
    options = ["--against", "random", "--against", "optimal", "--games", "1e1", "--rules", "KCD", "--json"]
    exit_code, stdout, _ = farkle("evaluate", spec, *options)
    results = json.loads(stdout)["results"]
    assert exit_code == 0 and [result["opponent"] for result in results] == ["random", "optimal"]
    assert results[0].keys() >= {"games", "win_share", "interval", "illegal_actions", "adjusted"}


def test_train_prints_one_table_then_existing_paths(farkle, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps({"rules": SHORT_RULES, "evaluation_games": 20}))
    exit_code, stdout, _ = farkle("train", "config.yaml", "--out", "run", "--steps", 1, "--no-exact")
    table, paths = (block.splitlines() for block in stdout.split("\n\n"))
    results = json.loads((tmp_path / "run/evaluation.json").read_text())["results"]
    assert exit_code == 0 and table[0].split() == ["opponent", "games", "win", "rate", "[95%", "CI]"]
    expected_rows = [[result["opponent"], "20", f"{result['win_share']:.4f}"] for result in results]
    assert [row.split()[:3] for row in table[2:]] == expected_rows
    assert len(paths) == 5 and all((tmp_path / line.split()[-1]).exists() for line in paths)


@pytest.mark.parametrize("arguments", ["play --no-exact", "dataset random --id games-v0 --games 2"])
def test_default_opponent_ignores_run_directory_named_max_score(arguments, farkle, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "datasets")
    monkeypatch.setattr("sys.stdin", io.StringIO())
    shutil.copytree(STORED / "run", tmp_path / "max-score")
    assert "ambiguous" in farkle(*arguments.split(), "--against", "max-score")[2]
    assert farkle(*arguments.split())[0] == 0


def test_evaluate_defaults_to_baselines(farkle):
    exit_code, stdout, _ = farkle("evaluate", "heuristic", "--games", "1,000", "--no-exact")
    assert exit_code == 0 and all(
        part in stdout for part in ("1,000 games", "random", "threshold:300", "max-score", "seat 1")
    )


def test_solve_prints_optimal_values(farkle):
    values = json.loads(farkle("solve", "--json")[1])
    assert (values["first_player_win_share"], values["solo_expected_score"]) == pytest.approx(
        (0.479481, 5_490.9676), rel=2e-6
    )


def test_advise_sorts_moves_by_value(farkle):
    moves = json.loads(
        farkle("advise", "--dice", "5,1,1,2,3,4", "--scores", "3000,5000", "--farkles", "0,1", "--json")[1]
    )["moves"]
    assert len(moves) == 5 and (moves[0]["keep"], moves[0]["bank"]) == ([1], False)
    assert [move["value"] for move in moves] == sorted((move["value"] for move in moves), reverse=True)
    assert [move["cost"] for move in moves] == pytest.approx([moves[0]["value"] - move["value"] for move in moves])
    stdout = farkle("advise", "--dice", "111", "--scores", "-500", "--round", 9)[1]
    # Banking 1,000 in the last round ends the game at 500.
    assert "expected score" in stdout and "keep 1 1 1 and bank 500.00" in " ".join(stdout.split())


def test_advise_reads_thousands_separators(farkle):
    expected = farkle("advise", "--dice", "15", "--scores", "3000,5250", "--json")
    assert expected[0] == 0
    for scores in ("3,000,5,250", "3,000 5,250", "[3,000, 5250]", "3e3,5250"):
        assert farkle("advise", "--dice", "15", "--scores", scores, "--json") == expected


def test_score_estimates_solo_task(farkle):
    estimate = json.loads(farkle("score", "max-score", "--task", "solo-v0", "--json")[1])["tasks"]["solo-v0"]
    assert 5_480 < estimate["mean_score"] < 5_490.97


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate randon", "Did you mean 'random'"),
        ("evaluate random --rules lyte", "Did you mean 'lite'"),
        ("evaluate random --rules {x", "JSON"),
        ("evaluate random --games 0", "games must be"),
        ("evaluate random --games many", "must be an integer"),
        ("evaluate optimal --players 3", "no exact values"),
        ("advise --dice 1,7", "from 1 to 6"),
        ("advise --dice 2,3", "is a farkle"),
        ("advise --dice 1 --scores 3.000,5.000", "--scores: 3.000 is ambiguous"),
        ('solve --rules {"target":500,"target":1000}', "'target' is given twice"),
        ("advise --dice 1 --scores 0,0,0", "no exact values"),
        ('solve --rules {"target":500000}', "limit"),
        ("train missing.yaml", "cannot read"),
        ("train --resume", "needs --out"),
        ("train --resume --out nowhere", "no run to resume"),
        ("tournament random heuristic --group seeds", "NAME=AGENT"),
        ("replay missing.jsonl", "No such file"),
        ("play --seat 2", "--seat must be"),
        ("score random --task solo", "Did you mean 'solo-v0'"),
    ],
)
def test_invalid_input_prints_short_error(arguments, message, farkle, tmp_path):
    exit_code, stdout, stderr = farkle(*arguments.split())
    assert exit_code != 0 and message in " ".join(stderr.split()) and not stdout and len(stderr) < 1_500
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("script", "option"), [("train.py", "--resume"), ("evaluate.py", "--against")])
def test_scripts_run_their_commands(script, option):
    assert option in subprocess.run([sys.executable, ROOT / script, "--help"], capture_output=True, text=True).stdout
