import csv
import os
import re
import shutil
import subprocess

import pytest

from farkle_agents import tournament
from helpers import SHORT_RULES, STORED

UNSAFE_NAMES = ["<script>document.title='ran'</script>", "=HYPERLINK(1)", "[bold]\x1b[31m" + "long" * 30]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tournament")
    tournament(
        dict(zip(UNSAFE_NAMES, ["random", "heuristic", "optimal"], strict=True)), 200, rules=SHORT_RULES, out=directory
    )
    return directory


def test_csv_escapes_names(output_directory):
    for name in ("standings.csv", "matches.csv"):
        agents = {row["agent"] for row in csv.DictReader((output_directory / name).open(newline=""))}
        assert agents == {UNSAFE_NAMES[0], "'=HYPERLINK(1)", "[bold]\\x1b[31m" + "long" * 30}


def test_terminal_output_escapes_names(farkle, tmp_path):
    shutil.copy(STORED / "run" / "model.safetensors", tmp_path / "[bold]\x1b[31m.safetensors")
    for command in (["tournament", "random"], ["evaluate"]):
        _, stdout, stderr = farkle(*command, "[bold]\x1b[31m.safetensors", "--games", 20)
        assert "[bold]\\x1b[31m" in stdout and "\x1b" not in stdout + stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="the report test needs chromium on the PATH")
@pytest.mark.parametrize("width", [1_200, 360])
def test_page_renders_in_browser_without_overflow_or_scripts(output_directory, tmp_path, width):
    probe = """<script>onload = () => {
        const page = frames[0].document;
        document.body.textContent = ["overflow=" + (page.documentElement.scrollWidth > frames[0].innerWidth),
            "scripts=" + page.scripts.length,
            "heatmaps=" + page.querySelectorAll("svg").length, page.body.innerText].join(" ");
    }</script>"""
    (tmp_path / "frame.html").write_text(
        f'{probe}<iframe width={width} src="{(output_directory / "report.html").as_uri()}"></iframe>'
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    browser = subprocess.run(
        ["chromium", *flags, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=90
    )
    assert "overflow=false scripts=0 heatmaps=6" in browser.stdout
    for expected_text in (
        "Standings",
        "Head to head",
        "Win rate by seat",
        "Regret",
        "Banking policy",
        "&lt;script&gt;document.title",
    ):
        assert expected_text in browser.stdout
    assert not re.search(r"(src|href)=|url\(", (output_directory / "report.html").read_text())


@pytest.mark.parametrize("game_options", [["--rules", "kcd"], ["--players", 1], ["--players", 3]])
def test_evaluate_writes_page_without_overwriting(farkle, tmp_path, game_options):
    assert farkle("evaluate", "heuristic", "--games", 60, "--report", "page.html", *game_options)[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "evaluation of heuristic" in page and ("farkle advise" in page) == (game_options[1] != 3)
    exit_code, _, stderr = farkle("evaluate", "random", "--report", "page.html")
    assert exit_code == 2 and "already exists" in stderr and (tmp_path / "page.html").read_text() == page
