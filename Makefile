PYTHON ?= python3
VENV ?= .venv
NEWEST_VENV ?= .venv-newest
DATA := $(or $(HLOSIM_DATA),../shared)
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP_INSTALL)
PYTEST := -m pytest -n auto --maxprocesses 4
LAYERS := hlo schedules sim scenarios reports

# The newest JAX needs a newer Python than hlosim does. Each candidate is run, since pyenv puts
# names on PATH that fail unless their version is selected.
NEWER_PYTHONS := python3.13 python3.14 python3.12 python3
NEWEST_PYTHON ?= $(NEWER_PYTHONS) \
	$$(for name in $(NEWER_PYTHONS); do pyenv whence --path $$name 2>/dev/null; done)

.PHONY: docs demo test test-slow test-newest newest-python accuracy lint wheel-demo xla links clean

demo: $(VENV)/.has-hlosim
	$(BIN)/hlosim sweep threshold-tpu --out out/threshold-tpu
	@echo
	$(BIN)/hlosim sweep threshold-gpu --out out/threshold-gpu
	@echo
	$(BIN)/hlosim sweep fsdp-gpu --out out/fsdp-gpu

test: $(VENV)/.has-test
	$(BIN)/python $(PYTEST) -m "not slow"

# Installs the real GPU compiler, which takes about 6 GB for each version of JAX. The tests of the
# real TPU compiler skip unless you have installed the extra `tpu` yourself.
test-slow: $(VENV)/.has-test xla $(VENV)/.has-gpu
	$(BIN)/python $(PYTEST) -m slow
	$(MAKE) test-newest

# The tests that depend on the version of JAX, on the newest that the extras accept.
test-newest: $(NEWEST_VENV)/.has-newest
	$(NEWEST_VENV)/bin/python $(PYTEST) -m "gpu_compiler or (jax and not slow)"

# Prints the Python that test-newest uses.
newest-python:
	@for python in $(NEWEST_PYTHON); do \
		"$$python" -c 'import sys, ensurepip; assert sys.version_info >= (3, 12); print(sys.executable)' \
			2>/dev/null && exit; \
	done; \
	echo "The newest JAX needs Python 3.12 or newer, with venv, and none was found. Install one," \
		"or name it: make test-newest NEWEST_PYTHON=/path/to/python3.13" >&2; exit 1

# Adds jaxlib, so that `make test` also checks hlosim against XLA itself.
xla: $(VENV)/.has-jax

# Rewrites the output that README.md and docs/ show under their commands, and their plots.
docs: $(VENV)/.has-test
	HLOSIM_REWRITE_DOCS=1 $(BIN)/python -m pytest -q tests/api/test_docs.py -k test_commands
	rm -rf build/plots
	$(BIN)/hlosim sweep threshold-tpu --out build/plots/trade-off
	$(BIN)/hlosim sweep threshold-gpu --out build/plots/trade-off-gpu
	$(BIN)/hlosim reorder reorder-gpu --out build/plots/reorder
	for plot in build/plots/*; do cp $$plot/trade-off.png docs/$$(basename $$plot).png; done

# Fails if a figure is worse than docs/accuracy.md says.
accuracy: $(VENV)/.has-hlosim
	@if [ -d $(DATA)/measurements ]; then $(BIN)/python benchmarks/accuracy.py $(DATA) --check \
		&& $(BIN)/python benchmarks/real_compiler.py $(DATA); \
	else echo "Skipped: needs the reference data (../shared or HLOSIM_DATA)."; fi

lint: $(VENV)/.has-lint links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build $(BIN)/lint-imports --no-cache

# The demo as someone who has only the wheel runs it.
wheel-demo:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	rm -rf build/lib build/bdist.*; \
	$(PYTHON) -m venv "$$scratch/venv"; \
	"$$scratch/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$$scratch" .; \
	"$$scratch/venv/bin/pip" install --quiet "$$scratch"/hlosim-*.whl; \
	mkdir "$$scratch/empty"; cd "$$scratch/empty"; \
	for demo in threshold-tpu threshold-gpu; do \
		../venv/bin/hlosim sweep $$demo --out $$demo; test -s $$demo/trade-off.png; \
	done

# mypy and editors do not read setuptools' package-dir, so give them the package as it installs.
links:
	@rm -rf build/hlosim && mkdir -p build/hlosim
	@for file in api/*.py api/py.typed $(LAYERS); do ln -s ../../$$file build/hlosim/; done

clean:
	rm -rf $(VENV) $(NEWEST_VENV) build out *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hlosim needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(NEWEST_VENV)/bin/python:
	python=$$($(MAKE) --silent --no-print-directory newest-python) && "$$python" -m venv $(NEWEST_VENV)

$(NEWEST_VENV)/.has-newest: pyproject.toml | $(NEWEST_VENV)/bin/python
	$(NEWEST_VENV)/bin/python $(PIP_INSTALL) --upgrade --editable '.[gpu,test]' jax
	@touch $@

$(VENV)/.has-hlosim: pyproject.toml | $(BIN)/python
	@echo "Installing hlosim into $(VENV). The first time takes about a minute."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml tests/pins.txt | $(BIN)/python
	$(INSTALL) --constraint tests/pins.txt --editable '.[$*]'
	@touch $@
