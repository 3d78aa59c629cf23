import errno
import io
import json
import os
from pathlib import Path

import pytest

from farkle_agents.games.records import read_records
from farkle_env._utils import write_atomically
from helpers import SHORT_RULES

EVALUATE = ["evaluate", "heuristic", "--against", "random", "--games", 4, "--no-exact"]
BOTH_OUTPUTS = ["--report", "report.html", "--record", "games.jsonl"]
PLAY = ["play", "--solo", "--seed", 2, "--rules", json.dumps(SHORT_RULES)]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.fixture
def fail_writes(monkeypatch):
    """Return a function that simulates a full disk for files with the given names."""
    replace = Path.replace

    def install(*names):
        def replace_or_fail(source, destination):
            if destination.name in names:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(source, destination)

        monkeypatch.setattr(Path, "replace", replace_or_fail)

    return install


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate missing --report x --record x", "--report and --record name the same file"),
        ("evaluate missing --report x --record link/x", "--report and --record name the same file"),
        ("evaluate missing --report x --record file", "--record: file already exists"),
        ("evaluate missing --report dangling", "--report: dangling already exists"),
        ("evaluate missing --report absent/x", "--report: cannot create absent/x"),
        ("evaluate missing --record file/x", "--record: cannot create file/x"),
        (f"evaluate missing --record {'x' * 300}", "too long"),
        ("play --against missing --record file/x", "--record: cannot create file/x"),
        ("train --opponent missing --out file/run", "cannot write to file/run"),
        ("train --opponent missing --out dangling", "cannot write to dangling"),
        ("tournament random heuristic --out file/results", "cannot write to file/results"),
        ("dataset missing --id file/games-v0", "cannot write to"),
    ],
    ids=lambda value: value[:50],
)
def test_output_paths_are_validated_before_agents_are_loaded(arguments, message, farkle, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (tmp_path / "file").write_text("user data")
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("absent")
    exit_code, stdout, stderr = farkle(*arguments.split())
    assert (exit_code, stdout) == (2, "") and message in stderr
    assert list_names(tmp_path) == ["dangling", "file", "link"] and (tmp_path / "file").read_text() == "user data"


def test_output_paths_accept_tilde_and_long_names(farkle, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert farkle(*EVALUATE, "--record=~/games.jsonl", "--report", "x" * 255)[0] == 0
    assert list_names(tmp_path) == ["games.jsonl", "x" * 255]
    assert len(list(read_records("~/games.jsonl"))) == 4


@pytest.mark.parametrize("failing_names", [["report.html"], ["games.jsonl"], ["report.html", "games.jsonl"]])
def test_write_error_preserves_results_and_other_file(failing_names, farkle, tmp_path, fail_writes):
    expected_stdout = farkle(*EVALUATE, "--json")[1]
    fail_writes(*failing_names)
    exit_code, stdout, stderr = farkle(*EVALUATE, "--json", *BOTH_OUTPUTS)
    assert (exit_code, stdout) == (1, expected_stdout)
    assert all(f"cannot write {name}: No space left" in stderr for name in failing_names)
    assert set(list_names(tmp_path)) == {"report.html", "games.jsonl"} - set(failing_names)


def test_files_are_written_when_stdout_fails(farkle, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("farkle_agents.cli.evaluate.print_json", raise_disk_full)
    assert farkle(*EVALUATE, "--json", *BOTH_OUTPUTS)[0] == 1
    assert list_names(tmp_path) == ["games.jsonl", "report.html"]


def test_file_created_during_evaluation_is_not_overwritten(farkle, tmp_path):
    (tmp_path / "writer.py").write_text(
        "import pathlib\npathlib.Path('report.html').write_text('user data')\n"
        "def play(observation, mask):\n    return mask.argmax()\n"
    )
    exit_code, stdout, stderr = farkle("evaluate", "writer.py:play", *EVALUATE[2:], "--report", "report.html")
    assert exit_code == 1 and "win rate" in stdout and "cannot write report.html: File exists" in stderr
    assert (tmp_path / "report.html").read_text() == "user data"


def test_tournament_prints_standings_when_report_cannot_be_written(farkle, fail_writes):
    fail_writes("report.html")
    arguments = ["random", "heuristic", "--games", 20, "--no-exact", "--out", "results", "--json"]
    exit_code, stdout, stderr = farkle("tournament", *arguments)
    assert exit_code == 1 and "results/report.html" in stderr
    assert [standing["agent"] for standing in json.loads(stdout)["standings"]] == ["heuristic", "random"]


def test_play_prints_review_when_record_cannot_be_written(farkle, monkeypatch, fail_writes):
    monkeypatch.setattr("sys.stdin", io.StringIO("all\nquit\n"))
    fail_writes("game.jsonl")
    exit_code, stdout, stderr = farkle(*PLAY, "--record", "game.jsonl")
    assert exit_code == 1 and "of 1 unforced moves" in stdout and "cannot write game.jsonl" in stderr


def test_failed_write_names_and_preserves_destination(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "model", "old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space") as raised:
        write_atomically(tmp_path / "model", "new")
    assert raised.value.filename == str(tmp_path / "model")
    assert list_names(tmp_path) == ["model"] and (tmp_path / "model").read_text() == "old"
