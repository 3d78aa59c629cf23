import io
import json

import gymnasium as gym
import pexpect
import pytest

from farkle_agents.games.records import read_records
from farkle_env import Move
from helpers import FARKLE_COMMAND, SHORT_RULES


def spawn_game(*arguments):
    options = ["play", "--seed", "2", "--pause", "0", "--rules", json.dumps(SHORT_RULES), *map(str, arguments)]
    terminal = pexpect.spawn(FARKLE_COMMAND[0], [*FARKLE_COMMAND[1:], *options], encoding="utf-8", timeout=120)
    terminal.delaybeforesend = None
    terminal.expect("Keep from")
    return terminal


@pytest.mark.parametrize("opponent_options", [["--against", "optimal"], ["--against", "human"], ["--solo"]])
def test_game_runs_to_completion_in_terminal(opponent_options, tmp_path):
    terminal = spawn_game(*opponent_options, "--record", tmp_path / "game.jsonl")
    assert "+-------+" in terminal.before
    for text, expected_output in (("9", "Invalid move"), ("hint", "Hint, by")):
        terminal.sendline(text)
        terminal.expect(expected_output)
    match_index = terminal.expect(["Keep from"])
    while match_index != 2:
        if match_index == 1:
            terminal.expect("Keep from")
        terminal.sendline("all" if match_index == 1 else "bank")
        match_index = terminal.expect(["Keep from", "banking needs", "Game over"])
    terminal.expect(r"Review: \d+ of \d+ unforced moves.*regret")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
    (record,) = read_records(tmp_path / "game.jsonl")
    assert list(record.steps())[-1][2].over


@pytest.mark.parametrize(("method_name", "exit_code"), [("sendeof", 0), ("sendintr", 130)])
def test_eof_and_interrupt_write_record(method_name, exit_code, tmp_path):
    terminal = spawn_game("--record", tmp_path / "game.jsonl")
    terminal.expect("> ")
    getattr(terminal, method_name)()
    terminal.expect(pexpect.EOF)
    assert "Traceback" not in terminal.before and terminal.wait() == exit_code
    assert next(read_records(tmp_path / "game.jsonl")).events


@pytest.mark.parametrize("seat", [0, 1])
def test_seeded_game_matches_environment(seat, farkle, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("bank\nall\n" * 1_000))
    options = ["--against", "random", "--seat", seat, "--seed", 7, "--rules", json.dumps(SHORT_RULES), "--no-exact"]
    assert farkle("play", *options, "--record", "game.jsonl")[0] == 0
    (record,) = read_records("game.jsonl")
    env = gym.make("Farkle-v0", rules=SHORT_RULES, opponents=["random"], seat=seat).unwrapped
    env.reset(seed=7)
    for before, event, after in record.steps():  # noqa: B007 - the final state is read after the loop
        if isinstance(event, Move) and before.player == seat:
            assert env.state == before
            env.step(event)
    assert after.over and env.state == after
