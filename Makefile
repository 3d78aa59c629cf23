# Every target installs what it needs. `make train CONFIG=configs/solo.yaml ARGS="--seed 1"` passes options on.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: train test lint docs coverage hooks verify bench soak fuzz examples quick-examples lowest latest-python

train: $(VENV)/.has-train
	$(BIN)/farkle train $(CONFIG) $(ARGS)

test: $(VENV)/.has-dev
	$(BIN)/python $(PYTEST) $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/zensical build --clean

coverage: $(VENV)/.has-coverage
	$(BIN)/python $(PYTEST) --cov --cov-report term --cov-report html $(ARGS)

hooks: $(VENV)/.has-dev
	$(BIN)/pre-commit install

verify: $(VENV)/.has-dev
	$(BIN)/python $(PYTEST) -m verify $(ARGS)

bench: $(VENV)/.has-dev $(VENV)/.has-bench
	$(BIN)/python benchmarks/run.py $(ARGS)

# The second and third commands recompile the kernels with bounds checks.
soak: $(VENV)/.has-dev
	$(BIN)/python tests/soak.py
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked $(BIN)/python tests/soak.py --decisions 1e7
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked $(BIN)/pytest \
		tests/env/core tests/env/envs tests/env/wrappers tests/test_fuzz.py

fuzz: $(VENV)/.has-dev
	HYPOTHESIS_PROFILE=long $(BIN)/pytest tests/test_fuzz.py

quick-examples: $(VENV)/.has-train
	$(BIN)/python examples/ppo_single_file.py
	$(BIN)/python examples/self_play.py

# Tianshou holds some libraries back, so the other trainers get a virtual environment of their own.
examples: quick-examples $(VENV)/.has-dev
	$(BIN)/python examples/sb3.py
	$(BIN)/python examples/critic_values.py --out $(VENV)/critic.png
	$(BIN)/python examples/openspiel_mcts.py
	$(BIN)/python examples/tune.py --trials 2 --steps 200000
	$(PYTHON) -m venv $(VENV)-examples
	$(VENV)-examples/bin/python -m pip install --quiet --editable . --requirement examples/requirements.txt
	$(VENV)-examples/bin/python examples/tianshou_dqn.py
	$(VENV)-examples/bin/python examples/torchrl_ppo.py
	$(VENV)-examples/bin/python examples/llm_transformers.py

# The tests again, on the lowest versions that pyproject.toml allows.
lowest: $(VENV)/.has-dev
	$(BIN)/python tests/lowest_versions.py > $(VENV)/lowest.txt
	$(PYTHON) -m venv $(VENV)-lowest
	$(VENV)-lowest/bin/python -m pip install --quiet --constraint $(VENV)/lowest.txt --editable ".[dev]"
	$(VENV)-lowest/bin/python $(PYTEST) $(ARGS)

# A short training run on Python 3.15, which the extras `datasets`, `openspiel` and `pettingzoo` do not support yet.
latest-python:
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && \
		$(MAKE) train PYTHON=python3.15 VENV=$(VENV)-3.15 CONFIG=configs/smoke.yaml ARGS="--out $$directory/run"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
