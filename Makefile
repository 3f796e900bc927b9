PYTHON ?= python3
BIN := .venv/bin

LABEL := .venv-label/bin
PORT ?= 8000

.PHONY: demo test lint docs gpu-check install label

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/dev-installed: requirements-dev.txt .venv/installed
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps fastmri==0.3.0
	touch $@

.venv-label/installed: requirements.txt requirements-label.txt pyproject.toml
	test -d .venv-label || $(PYTHON) -m venv .venv-label
	grep -v '^pydicom' requirements.txt > .venv-label/pinned.txt
	$(LABEL)/pip install --quiet -r .venv-label/pinned.txt -r requirements-label.txt -e .
	$(LABEL)/pip install --quiet --no-deps monailabel==0.8.5 pydicom-seg==0.4.1
	touch $@

.venv-label/dev-installed: .venv-label/installed
	$(LABEL)/pip install --quiet $$(grep -E '^(pytest|hypothesis)==' requirements-dev.txt)
	touch $@

label: .venv-label/installed
	$(if $(STUDIES),,$(error give the folder, as in: make label STUDIES=DIR))
	$(LABEL)/python -m uqrecon.label "$(STUDIES)" --port $(PORT) $(if $(CHECKPOINT),--checkpoint "$(CHECKPOINT)") \
		$(if $(SEGMENTER),--segmenter "$(SEGMENTER)") $(if $(MODALITY),--modality $(MODALITY))

demo: .venv/installed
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
