PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
TORCH := $(shell grep '^torch==' constraints.txt)
DEMO := runs/demo
SHOP := runs/shop
DATA ?= data

.PHONY: setup cpu-torch tutor run test test-slow lint pytest bench scaling learning ablations levels nights drafts tutoring guidance

setup: .venv/.dev

# `tutor` and `run` do without the tools of the tests and benchmarks.
.venv/.dev: EXTRAS := [dev]
.venv/.dev .venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tandem needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	test "$$(uname)" != Linux || command -v nvidia-smi > /dev/null || $(MAKE) --silent cpu-torch
	$(PIP) --editable '.$(EXTRAS)'
	touch .venv/.installed $@

# On Linux, pip's usual torch brings gigabytes of CUDA libraries. A build without them comes from
# pip's own sources, or else from PyTorch's, which uv knows.
cpu-torch:
	$(BIN)/python -m pip show torch > /dev/null 2>&1 || $(PIP) --no-deps $(TORCH)+cpu 2> /dev/null \
		|| { $(PIP) uv && $(BIN)/uv pip install --python .venv --no-deps --torch-backend cpu $(TORCH); } \
		|| echo "No CPU build of torch can be reached, so the usual one is installed."

tutor: .venv/.installed $(SHOP)/workspace.json
	$(BIN)/tandem run $(SHOP) --rounds 2
	@cat "$$($(BIN)/tandem play $(SHOP))"
	@echo "Open MLflow with: $(BIN)/tandem ui $(SHOP)"

$(SHOP)/workspace.json: | .venv/.installed
	mkdir -p $(SHOP) && cp -R examples/sql/. $(SHOP)
	test -d $(SHOP)/data || $(BIN)/python $(SHOP)/shop.py
	$(BIN)/tandem init $(SHOP) --recipe tutor --set task.reward=sql:reward \
		--set task.system=data/schema.txt --set task.examples=data/examples.jsonl \
		--set task.test=data/test.jsonl --set task.tokens=40 \
		--set teacher.model=HuggingFaceTB/SmolLM2-360M-Instruct --set feedback.min_pairs=16 \
		--set preferences.teacher_pairs=32 --set evaluate.repairs=16 \
		--set rollouts.prompts=96 --set train_student.steps=64

run: .venv/.installed
	test -f $(DEMO)/workspace.json || $(BIN)/tandem init $(DEMO) --preset demo
	$(BIN)/tandem run $(DEMO) --rounds 4
	@gif=$$($(BIN)/tandem play $(DEMO)) && echo "The champion at work: $$gif"
	@echo "Open MLflow with:     $(BIN)/tandem ui $(DEMO)"

# Many tests wait for a server, and mypy fits into those gaps.
test: setup
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	nice $(BIN)/mypy

pytest: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

test-slow: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m slow

bench: setup
	@$(BIN)/python benchmarks/speed.py

scaling: setup
	test -d runs/benchmarks/night || $(MAKE) --no-print-directory bench
	$(BIN)/python benchmarks/scaling.py rollouts teachers workers

learning: setup
	$(BIN)/python benchmarks/learning.py demo judged
	$(BIN)/python benchmarks/teachers.py

levels: setup
	$(BIN)/python benchmarks/levels.py
	$(BIN)/python benchmarks/boss.py

ablations: setup
	$(BIN)/python benchmarks/ablations.py

drafts: setup
	$(BIN)/python benchmarks/review.py --seeds 2

tutoring: setup
	$(BIN)/python benchmarks/tutor.py geoquery $(DATA)/geoquery
	$(BIN)/python benchmarks/tutor.py snips $(DATA)/snips

guidance: setup
	$(BIN)/python benchmarks/guidance.py lock
	$(BIN)/python benchmarks/guidance.py films --arms mutual --seeds 0
	$(BIN)/python benchmarks/guidance.py imdb --data $(DATA) --arms mutual --seeds 1 --timed --second
	$(BIN)/python benchmarks/guidance.py imdb --data $(DATA) --seeds 1
	$(BIN)/python benchmarks/guidance.py imdb --data $(DATA) --arms ppo ppo++
	$(BIN)/python benchmarks/guides.py imdb --data $(DATA)
	$(BIN)/python benchmarks/guidance.py commongen --data $(DATA) --arms ppo ppo++ --seeds 1
	$(BIN)/python benchmarks/guidance.py tldr --data $(DATA) --arms ppo++ --seeds 1

nights: setup
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/history.py
	$(BIN)/python benchmarks/kills.py --recipe toy --kills 20 --seed 2
