# Each target sets up a virtual environment: `train` with what training needs, the others with the extra `dev`.
# To train on other terms:
#   make train GAME=breakout FRAMES=5M TRAIN_FLAGS=--protocol=sticky
GAME ?= pong
FRAMES ?= 3M
RUN_DIR ?= runs/$(GAME)
TRAIN_FLAGS ?= --protocol=classic $(if $(filter pong,$(GAME)),--stop_at_score=18)
# It gets the newest stack that there is a Python for. To keep the Reverb stack beside it:
#   make test VENV=.venv-reverb PYTHON=python3.11
VENV ?= .venv
export GAME FRAMES RUN_DIR VENV PYTHON

BIN := $(VENV)/bin
# Named after PYTHON, so that install.sh checks any new choice against the environment.
CAN_TRAIN := $(VENV)/.can-train$(subst /,-,$(PYTHON))
CAN_TEST := $(VENV)/.can-test
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=worksteal

.PHONY: train test test-all lint docs install constraints

train: $(CAN_TRAIN)
	$(BIN)/volley train --env="$$GAME" --frames="$$FRAMES" --run_dir="$$RUN_DIR" $(TRAIN_FLAGS)
	$(BIN)/volley eval "$$RUN_DIR"

test: $(CAN_TEST)
	$(PYTEST) -m "not slow"

test-all: $(CAN_TEST)
	$(PYTEST)

lint: $(CAN_TEST)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The site has the repository's layout, so that a link works both there and on a Git host.
docs: $(CAN_TEST)
	mkdir -p build/pages
	ln -sf $(addprefix ../../,README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples) build/pages
	$(BIN)/mkdocs build

install: $(CAN_TEST)

# Keeps each pin that still fits. Delete a line to get that package's newest release.
# TensorFlow's wheels ask for another h5py on 3.14, which uv cannot see from one of them.
constraints:
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --all-extras --python-version=3.10 \
		--no-emit-package=h5py --no-annotate \
		--custom-compile-command='make constraints' --output-file=constraints.txt

$(CAN_TRAIN): pyproject.toml constraints.txt scripts/install.sh
	sh scripts/install.sh
	touch $@

$(CAN_TEST): $(CAN_TRAIN)
	sh scripts/install.sh dev
	touch $@
