import re

import pytest
import torch

import farkle_agents
import farkle_env.wrappers
from farkle_agents.games.records import read_records
from farkle_agents.players.scripted import BANK_THRESHOLDS, REMAINING_DICE_VALUES
from farkle_agents.training.config import TrainConfig
from farkle_env import Rules, load_rules
from helpers import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page, "python")])
@pytest.mark.filterwarnings("error:An illegal action")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    torch.set_num_threads(1)  # on a busy machine, torch's threads spin for minutes on the README's small network
    exec(compile("\n".join(extract_code_blocks(page, "python")), page, "exec"), {"__name__": "example"})


def test_file_examples_load(tmp_path):
    (tmp_path / "house.yaml").write_text(extract_code_blocks("rules.md", "yaml")[0])
    (tmp_path / "game.jsonl").write_text(extract_code_blocks("playing.md", "json")[0])
    assert load_rules(tmp_path / "house.yaml").target == 6_000
    assert len(next(read_records(tmp_path / "game.jsonl")).events) == 2


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\(([^)#]+)", PAGES[page].read_text())
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_navigation_lists_every_page():
    listed = set(re.findall(r'"(docs/[^"]+\.md)"', (ROOT / "zensical.toml").read_text()))
    assert listed == {path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md")}


@pytest.mark.parametrize("module", [farkle_env, farkle_env.wrappers, farkle_agents], ids=lambda module: module.__name__)
def test_api_reference_covers_exports(module):
    reference = "".join(path.read_text() for path in (ROOT / "docs/api").glob("*.md"))
    assert set(module.__all__) <= set(re.findall(r"^::: [\w.]+\.(\w+)$", reference, re.MULTILINE))


def test_architecture_paths_exist():
    paths = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", PAGES["architecture.md"].read_text())
    roots = [ROOT, ROOT / "farkle_env", ROOT / "agents/farkle_agents"]
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


@pytest.mark.parametrize(("page", "settings"), [("rules.md", Rules), ("training.md", TrainConfig)])
def test_settings_fields_are_documented(page, settings):
    assert [name for name in settings.model_fields if f"`{name}`" not in PAGES[page].read_text()] == []


def test_heuristic_table_matches_source():
    for table in (BANK_THRESHOLDS, REMAINING_DICE_VALUES):
        assert " | ".join(f"{points:,}" for points in table.values()) in PAGES["agents.md"].read_text()
