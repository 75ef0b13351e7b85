PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo docs fake-github test lint install install-dev

demo: $(INSTALLED)
	$(BIN)/stackqual demo --home .demo

# Serves the branches of a repository of yours as pulls: see docs/reference/github.md.
fake-github: $(INSTALLED)
	@$(BIN)/python -m tests.support.github.front "$(REPO)" $(OPTIONS)

# Without stored bytecode, each of the tests' many processes would compile the source again.
# The extra worker uses the time that tests spend waiting.
test: $(INSTALLED)-dev
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n $$(($$(nproc) + 1)) --dist worksteal

lint: $(INSTALLED)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the files under docs/ that come from the code. Tests fail while one is out of date.
docs: $(INSTALLED)-dev
	$(BIN)/python docs/generate.py
	$(BIN)/stackqual schema > docs/policy.schema.json
	$(BIN)/python -m tests.web.compatibility

install: $(INSTALLED)
install-dev: $(INSTALLED)-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 5) and \
		"stackqual needs Python 3.11.5 or later; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

$(INSTALLED)-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(INSTALLED)
