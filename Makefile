PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 -q
POLICIES := scheduler/agefl_scheduler/policies

.PHONY: run install test test-slow test-docker test-long lint api-page bench policies

run: install
	$(BIN)/agefl run

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[ray,huggingface,dev]'
	touch $@

test: install
	$(PYTEST) -m 'not slow and not docker and not long'

test-slow: install
	$(PYTEST) -m 'slow and not long' --dist worksteal

test-long: install
	$(PYTEST) -m long --dist worksteal

test-docker: install
	$(BIN)/pytest -q -rs -m docker

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api-page: install
	$(BIN)/python scripts/api_page.py > docs/api.md

# pfl pins older packages than ours, so it gets an environment of its own on top of .venv.
.venv-peers/.installed: .venv/.installed
	$(BIN)/python -m venv .venv-peers
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(.venv-peers/bin/python -c 'import site; print(site.getsitepackages()[0])')/agefl.pth"
	.venv-peers/bin/python -m pip install --quiet pfl==0.6.0
	touch $@

bench: .venv-peers/.installed
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/engines.py
	$(BIN)/python benchmarks/apps.py

policies: install
	$(BIN)/agefl train demo --agent ppo --set agent.preset=general --out runs/general-ppo
	$(BIN)/agefl train iiot --agent sddqn --set agent.preset=general --out runs/general-sddqn
	$(BIN)/agefl train cell --agent ppo --set agent.preset=general --out runs/cell-ppo
	cp runs/cell-ppo/policy.safetensors $(POLICIES)/ppo-cell.safetensors
	cp runs/general-ppo/policy.safetensors $(POLICIES)/ppo.safetensors
	cp runs/general-sddqn/policy.safetensors $(POLICIES)/sddqn.safetensors
