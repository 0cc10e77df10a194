PYTHON ?= python3
BIN := .venv/bin

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint

# The demo succeeds when the search makes its finding, for which `fuzz` exits 1.
demo: .venv/installed
	$(BIN)/fuzz run --objective nan; test $$? -eq 1

# Keras picks its backend once per process, so its tests run again for each.
test: .venv/installed-dev
	$(MAKE) -j 2 lint test-keras-jax test-keras-torch
	KERAS_BACKEND=tensorflow $(BIN)/pytest -q -n 2

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-keras-%:
	KERAS_BACKEND=$* $(BIN)/pytest -q -p no:cacheprovider tests/keras

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv
