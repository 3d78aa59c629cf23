import json

import pytest

from farkle_agents.games.records import read_records, record_games, write_records
from farkle_env import FarkleError
from helpers import SHORT_RULES

HEADER = {"format": 1, "rules": {"solo_rounds": 1}, "players": ["me"]}
GAME = [
    HEADER,
    {"player": 0, "roll": [1, 1, 1, 2, 3, 4]},
    {"player": 0, "keep": [1, 1, 1], "bank": True},
    {"scores": [1_000]},
]


def to_json_lines(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig")])
def test_records_round_trip(encode, tmp_path):
    records = list(record_games(["random", "heuristic", "max-score"], 5, rules=SHORT_RULES))
    write_records(tmp_path / "games.jsonl", records)
    (tmp_path / "games.jsonl").write_bytes(encode((tmp_path / "games.jsonl").read_text()))
    assert list(read_records(tmp_path / "games.jsonl")) == records


@pytest.mark.parametrize(
    ("line_index", "change", "message"),
    [
        (0, {"format": 3}, "line 1: .*Upgrade"),
        (0, {"rules": "house.yaml"}, "line 1: .*unknown preset"),
        (1, {"roll": [1, 1, 1]}, "line 2: 3 dice were given"),
        (1, {"player": 1}, "line 2: it is the turn of player 0"),
        (2, {"keep": [1, 2]}, "line 3: .*must score"),
        (2, {"keep": [1]}, "line 3: .*banking needs 300"),
        (2, {"bank": "no"}, "line 3: expected the keys"),
        (3, {"scores": [2_000]}, "line 4: the game does not end with these scores"),
    ],
)
def test_invalid_record_is_rejected(line_index, change, message, tmp_path):
    (tmp_path / "game.jsonl").write_text(
        to_json_lines([*GAME[:line_index], GAME[line_index] | change, *GAME[line_index + 1 :]])
    )
    with pytest.raises(FarkleError, match=message):
        list(read_records(tmp_path / "game.jsonl"))


def test_duplicate_key_is_rejected(tmp_path):
    (tmp_path / "game.jsonl").write_text(to_json_lines(GAME[:3]).replace('"bank": true', '"bank": true, "bank": false'))
    with pytest.raises(FarkleError, match="line 3: the key 'bank' is given twice"):
        list(read_records(tmp_path / "game.jsonl"))


def test_replay_regret_matches_evaluation(farkle):
    rules = ["--rules", json.dumps(SHORT_RULES), "--json"]
    _, stdout, _ = farkle(
        "evaluate", "heuristic", "--against", "optimal", "--games", 6, "--record", "games.jsonl", *rules
    )
    games = json.loads(farkle("replay", "games.jsonl", "--json")[1])["games"]
    regret = sum(move["regret"] for game in games for move in game["moves"]) / len(games)
    assert len(games) == 6 and regret == pytest.approx(json.loads(stdout)["results"][0]["regret"]["per_game"], abs=1e-5)
    exit_code, stdout, _ = farkle("replay", "games.jsonl", "--game", 2)
    assert (
        exit_code == 0
        and stdout.startswith("Game 2 of 6: optimal, heuristic")
        and "[optimal]" in stdout
        and "Game over" in stdout
    )
