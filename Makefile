# Every target creates .venv when it is missing or older than the requirements.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
PEERS_INSTALLED := .venv/.peers-installed
LAB_SETTINGS := .venv/share/jupyter/lab/settings/overrides.json
DOWNLOADS := _build/html/_sources/book
NOTEBOOKS := _build/notebooks

export PATH := $(CURDIR)/$(BIN):$(PATH)
# Matplotlib's font cache lives and dies with .venv, and a user's own settings change no figure.
export MPLCONFIGDIR := $(CURDIR)/.venv/matplotlib

.PHONY: book test lab snapshots lint bench figures

book: $(INSTALLED)
	TQDM_DISABLE=1 $(BIN)/jupyter-book build . --all --warningiserror --keep-going

# The tests in tests/site look at the book that was built last.
test: $(INSTALLED)
	.ci/chromium --install
	$(BIN)/pytest --nbval --nbval-current-env $(ARGS)

lab: $(INSTALLED) $(LAB_SETTINGS)
	test -f $(DOWNLOADS)/index.ipynb || $(MAKE) book
	$(BIN)/python -m book.lab $(DOWNLOADS) $(NOTEBOOKS)
	$(BIN)/jupyter lab $(NOTEBOOKS)/index.ipynb --ServerApp.root_dir=. $(ARGS)

snapshots: $(INSTALLED)
	$(BIN)/python -m tests.notebooks.record $(ARGS)

# ruff reads the chapters' code in their snapshots, which a test holds equal to them.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --diff .
	$(BIN)/mypy

bench: $(PEERS_INSTALLED)
	$(BIN)/python -m tests.benchmarks $(ARGS)

figures: $(INSTALLED)
	$(BIN)/python -m book.results $(ARGS)

# Matplotlib warns if its font cache is slow to build, which would fail a chapter. So build it here.
$(INSTALLED): requirements.txt pyproject.toml .python-version
	@$(PYTHON) .ci/check_platform.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --requirement requirements.txt --editable .
	$(BIN)/python -c 'import matplotlib.font_manager'
	touch $@

$(PEERS_INSTALLED): $(INSTALLED) requirements-bench.txt
	$(BIN)/python -m pip install --requirement requirements-bench.txt
	touch $@

# JupyterLab then opens a chapter's source as a notebook, not as text.
$(LAB_SETTINGS): | $(INSTALLED)
	mkdir -p $(@D)
	echo '{"@jupyterlab/docmanager-extension:plugin":' \
		'{"defaultViewers": {"markdown": "Jupytext Notebook"}}}' > $@
