VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

LABEL := .venv-label/bin
PORT ?= 8000

IS_RIGHT_PYTHON := import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$(VERSION)')
NO_PYTHON := error: '$(PYTHON)' is missing, or isn't Python $(VERSION). Install Python $(VERSION), for example with \
	'pyenv install $(VERSION)' or 'uv python install $(VERSION)', or give its path: make PYTHON=/path/to/python$(VERSION)

# Keeps the target's environment if it works and has the right Python, and otherwise starts it afresh.
define ENVIRONMENT
@if ! $(@D)/bin/python -c "import pip; $(IS_RIGHT_PYTHON)" 2>/dev/null; then \
	$(PYTHON) -c "$(IS_RIGHT_PYTHON)" 2>/dev/null || { echo "$(NO_PYTHON)" >&2; exit 1; }; \
	echo "Making $(@D) with Python $(VERSION)"; \
	$(PYTHON) -m venv --clear $(@D); \
fi
endef

.PHONY: demo test lint docs gpu-check install label

install: .venv/installed-$(VERSION)

.venv/installed-$(VERSION): requirements.txt pyproject.toml
	$(ENVIRONMENT)
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/dev-installed: requirements-dev.txt .venv/installed-$(VERSION)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps fastmri==0.3.0
	touch $@

.venv-label/installed-$(VERSION): requirements.txt requirements-label.txt pyproject.toml
	$(ENVIRONMENT)
	grep -v '^pydicom' requirements.txt > .venv-label/pinned.txt
	$(LABEL)/pip install --quiet -r .venv-label/pinned.txt -r requirements-label.txt -e .
	$(LABEL)/pip install --quiet --no-deps monailabel==0.8.5 pydicom-seg==0.4.1
	touch $@

.venv-label/dev-installed: .venv-label/installed-$(VERSION)
	$(LABEL)/pip install --quiet $$(grep -E '^(pytest|hypothesis)==' requirements-dev.txt)
	touch $@

label: .venv-label/installed-$(VERSION)
	$(if $(STUDIES),,$(error give the folder, as in: make label STUDIES=DIR))
	$(LABEL)/python -m uqrecon.label "$(STUDIES)" --port $(PORT) $(if $(CHECKPOINT),--checkpoint "$(CHECKPOINT)") \
		$(if $(SEGMENTER),--segmenter "$(SEGMENTER)") $(if $(MODALITY),--modality $(MODALITY))

demo: .venv/installed-$(VERSION)
	$(BIN)/python -m monai.bundle run --config_file configs/train_eudiff.json

test: .venv/dev-installed .venv-label/dev-installed
	$(LABEL)/pytest -q tests/label
	$(BIN)/pytest -q -n 2 --dist loadfile --ignore tests/label

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-installed
	rm -rf build/pages && mkdir -p build/pages
	tar -cf - README.md CHANGELOG.md LICENSE docs bundles/*/docs | tar -xf - -C build/pages
	$(BIN)/mkdocs build

gpu-check: .venv/dev-installed
	$(BIN)/python -c "import torch; raise SystemExit(None if torch.cuda.is_available() else 'torch finds no CUDA device')"
	$(BIN)/pytest -q tests/test_cuda.py
	$(BIN)/python -m scripts.benchmark
