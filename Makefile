# Every target sets up what it needs in .venv. `make PYTHON=python3.13 test` picks another Python.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test test-frontends test-tui test-slow lint lint-workflows gate baselines bench fuzz screenshots clean

demo: $(VENV)/.has-base
	$(BIN)/kprof demo

test: $(VENV)/.has-test
	$(BIN)/pytest -n auto --maxprocesses 8 $(PYTEST_ARGS)

test-frontends: $(VENV)/.has-dev
	$(BIN)/pytest -n auto --maxprocesses 8 -m 'frontend and not slow and not pilot' $(PYTEST_ARGS)

test-tui: $(VENV)/.has-dev
	$(BIN)/pytest -n auto --maxprocesses 8 -m pilot $(PYTEST_ARGS)

test-slow: $(VENV)/.has-dev
	$(BIN)/pytest -m slow $(PYTEST_ARGS)

# mypy and import-linter do not follow setuptools' package-dir, so they read a tree of links.
lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/src && mkdir -p build/src/kprof
	ln -s "$(CURDIR)"/kprof/* "$(CURDIR)"/engine "$(CURDIR)"/trace "$(CURDIR)"/tui build/src/kprof/
	cd build/src && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p kprof
	cd build/src && $(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

ACTIONLINT ?= actionlint
lint-workflows:
	$(ACTIONLINT) .github/workflows/*.yml examples/ci/*.yml

# The recipe of docs/ci.md on our own demos. Every demo runs, even after one has failed.
GATED_DEMOS := transformer attention pipeline parallel
gate baselines: $(VENV)/.has-base
	status=0; for demo in $(GATED_DEMOS); do \
	  PATH="$(BIN):$$PATH" KPROF_MAX_SLOWDOWN=1% KPROF_MAX_MEMORY_GROWTH=1% \
	  examples/ci/gate.sh $(if $(filter baselines,$@),--write) $$demo demo $$demo --check || status=1; \
	done; exit $$status

bench: $(VENV)/.has-dev
	$(BIN)/python benchmarks/gpt2.py
	$(BIN)/python benchmarks/pytorch.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/triton triton
	PYTHONPATH=build/triton $(BIN)/python benchmarks/triton_speed.py
	$(BIN)/python benchmarks/placement.py $(PLACEMENT_PROBLEMS)
	$(if $(TRITONBENCH),$(BIN)/python benchmarks/tritonbench.py $(TRITONBENCH))
	$(BIN)/python benchmarks/checks.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/reports.py
	$(BIN)/python benchmarks/query.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/debugger.py

FUZZ_SECONDS ?= 60
fuzz: $(VENV)/.has-fuzz
	for target in rows pages screen device placement breakpoint baseline; do \
	  $(BIN)/python fuzz/run.py $$target -max_total_time=$(FUZZ_SECONDS) || exit 1; done

screenshots: $(VENV)/.has-base
	$(BIN)/python screenshots/make.py

clean:
	rm -rf $(VENV) build dist kprof-traces kprof.egg-info .*_cache

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-base: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
