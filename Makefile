PYTHON ?= python3
PROBLEM ?= conv_group_norm_logsumexp
BENCHMARKS ?= evaluation timing tools curated drafts model_written exported models training backward
VENV := .venv
INSTALLED := $(VENV)/.installed
INSTALLED_DEV := $(VENV)/.installed-dev
INSTALLED_LIGER := $(VENV)/.installed-liger
PYTEST := $(VENV)/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-slow test-gpu gpu install

# The empty --model outranks WARPSMITH_MODEL and warpsmith.toml, so this never spends money.
run: $(INSTALLED)
	$(VENV)/bin/warpsmith generate $(PROBLEM) --model ''
	@echo
	$(VENV)/bin/warpsmith leaderboard $(PROBLEM)
	@echo
	@echo 'To bring in a language model: OPENAI_API_KEY=... $(VENV)/bin/warpsmith generate $(PROBLEM) --model NAME --rounds 3'

test: $(INSTALLED_DEV)
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(INSTALLED_DEV)
	$(PYTEST) -m slow $(ARGS)

# A benchmark that misses its target fails, and must not keep the later ones from running.
gpu: $(INSTALLED_DEV)
	$(MAKE) --keep-going --jobs 1 test-gpu $(BENCHMARKS:%=benchmark-%)

test-gpu: $(INSTALLED_DEV)
	$(VENV)/bin/pytest -m gpu $(ARGS)

benchmark-%: $(INSTALLED_DEV)
	$(VENV)/bin/python benchmarks/$*.py

benchmark-backward: $(INSTALLED_LIGER)

install: $(INSTALLED_DEV)

$(INSTALLED): pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(INSTALLED_DEV): pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $(INSTALLED) $@

$(INSTALLED_LIGER): | $(INSTALLED_DEV)
	$(VENV)/bin/pip install --quiet liger-kernel
	touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)
