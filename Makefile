PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint benchmarks docs videos

demo: .venv/installed
	$(BIN)/crowdsafe evaluate circle-10 orca ppo cppo spsa-mean spsa-cvar spsa-cpt

# Tests run in several processes, whose threads would only spin while waiting for one another.
test: export OMP_NUM_THREADS = 1
test: export OMP_WAIT_POLICY = passive
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed-dev
	$(BIN)/python benchmarks/simulator.py
	$(BIN)/python benchmarks/floor_plans.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/clips.py
	$(BIN)/python benchmarks/trajectories.py
	$(BIN)/python benchmarks/logs.py
	$(BIN)/python benchmarks/tasks.py
	$(BIN)/python benchmarks/training.py

docs: .venv/installed-dev
	$(BIN)/python docs/make_keys.py
	$(BIN)/python docs/make_api.py

videos: .venv/installed-dev
	$(BIN)/python experiments/clips.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
