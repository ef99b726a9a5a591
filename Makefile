# Each target installs what it needs. docs/install.md says what that is.

BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/build/tools/bin:$(PATH)

# Without cached bytecode, each command and worker takes three times as long to start.
unexport PYTHONDONTWRITEBYTECODE

PYTEST_ARGS ?=
BENCH_ARGS ?=
FAULTS_ARGS ?=

.PHONY: help setup demo try test lint format stubs docs lock bench faults clean softhsm test-tools
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 10

setup: .venv/dev.installed softhsm ## Build .venv and install SoftHSM

demo: .venv/runtime.installed softhsm ## Sign and verify against a service that is started and stopped for you
	@scripts/demo.sh

try: setup ## Start the signer, the confirmation page and a guarded API, and print a URL
	$(BIN)/python examples/try_it.py

test: test-tools ## Run every test
	$(BIN)/pytest -n 2 --dist worksteal $(PYTEST_ARGS)

lint: .venv/dev.installed ## Check style, types, import directions and the generated stubs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/stubs.sh --check

format: .venv/dev.installed ## Format the code
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

stubs: .venv/dev.installed ## Generate the gRPC stubs from the .proto files
	scripts/stubs.sh

docs: .venv/dev.installed ## Write the generated tables in docs/
	$(BIN)/python scripts/doc_tables.py

lock: .venv/dev.installed ## Write requirements/ from pyproject.toml
	scripts/lock.sh

bench: setup ## Measure against Vault Transit and write build/bench.json
	@scripts/tools.sh bench
	$(BIN)/python -m bench $(BENCH_ARGS)

faults: test-tools ## Inject faults under load
	$(BIN)/python -m tests.faults.run $(FAULTS_ARGS)

clean: ## Remove .venv, build/ and caches
	rm -rf .venv build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

softhsm:
	@softhsm/install.sh

test-tools: setup
	@scripts/tools.sh test
	@scripts/oracles.sh

.venv/%.installed: requirements/%.txt pyproject.toml
	@scripts/venv.sh $<
	@touch .venv/runtime.installed $@
