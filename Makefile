PYTHON ?= python3
BIN := .venv/bin

# For test-versions. The newest Python is the newest for which every runtime has a wheel.
VERSIONS ?= .venv/versions
PYTHON_lowest ?= 3.11
PYTHON_newest ?= 3.14
RESOLUTION_lowest := lowest-direct
RESOLUTION_newest := highest
UV := $(VERSIONS)/tools/bin/uv
RUNTIMES := jax torch trees sklearn flann ray
MARKS ?= not slow

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-slow lint test-versions

# The demo succeeds when the search makes its finding, for which `fuzz` exits 1.
demo: .venv/installed
	$(BIN)/fuzz run --objective nan; test $$? -eq 1

# Keras picks its backend once per process, so its tests run again for each.
test: .venv/installed-dev
	$(MAKE) -j 2 lint test-keras-jax test-keras-torch
	KERAS_BACKEND=tensorflow $(BIN)/pytest -q -n 2

# Pretrained models, which it downloads, the sabotage matrix and the other long tests.
test-slow: .venv/installed-slow
	$(MAKE) -j 2 test-keras-jax test-keras-torch MARKS=slow
	KERAS_BACKEND=tensorflow $(BIN)/pytest -q -n 2 -m slow

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-keras-%:
	KERAS_BACKEND=$* $(BIN)/pytest -q -p no:cacheprovider -m "$(MARKS)" tests/targets/keras

# The suite at both ends of the versions that pyproject.toml allows. CI does not run it.
test-versions: test-versions-lowest test-versions-newest

test-versions-%: install-versions-%
	KERAS_BACKEND=tensorflow $(VERSIONS)/$*/bin/pytest -q
	KERAS_BACKEND=jax $(VERSIONS)/$*/bin/pytest -q tests/targets/keras
	KERAS_BACKEND=torch $(VERSIONS)/$*/bin/pytest -q tests/targets/keras

# The tests' own tools come second, so that they are recent and change no library.
install-versions-%: | $(UV)
	$(UV) venv -q --clear --python $(PYTHON_$*) $(VERSIONS)/$*
	$(UV) pip install -q --python $(VERSIONS)/$* --resolution $(RESOLUTION_$*) --only-binary :all: \
		-r pyproject.toml $(RUNTIMES:%=--extra %)
	$(UV) pip install -q --python $(VERSIONS)/$* --compile-bytecode -e ".[test]"

$(UV):
	$(PYTHON) -m venv $(VERSIONS)/tools
	$(VERSIONS)/tools/bin/pip install -q uv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/installed

# CatBoost is a large wheel, and only slow tests need it.
.venv/installed-slow: .venv/installed-dev
	$(BIN)/pip install -q -e ".[dev,catboost]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
