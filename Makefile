# Each target creates the virtual environment and builds what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMPILED := $(shell find blockalloc -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
COMPILED += $(wildcard $(patsubst %.pxd,%.py,$(filter %.pxd,$(COMPILED))))

.PHONY: demo test lint docs bench flagship clean

# The name goes through the environment, so that neither make nor the shell expands it.
unexport FILE
demo: export DEMO_FILE := $(value FILE)
demo: $(VENV)/has-parquet $(VENV)/built
	@$(BIN)/python examples/demo.py $${DEMO_FILE:+"$$DEMO_FILE"}

test: $(VENV)/has-test $(VENV)/built
	$(BIN)/python -m pytest -n 3 --dist worksteal -m 'not long' $(ARGS)

lint: $(VENV)/has-dev $(VENV)/built
	PATH="$(abspath $(BIN)):$$PATH" ci/lint

docs: $(VENV)/has-dev $(VENV)/built
	$(BIN)/python docs/make_reference.py >$(VENV)/reference.md && mv $(VENV)/reference.md docs
	$(BIN)/python -m mkdocs build

bench: $(VENV)/has-bench $(VENV)/built
	$(BIN)/python -m pytest bench $(ARGS)

flagship: $(VENV)/has-bench $(VENV)/built
	$(BIN)/python -m pytest bench/test_flagship.py

clean:
	rm -rf $(VENV) build dist *.egg-info blockalloc/.built-*
	find blockalloc -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# has-test installs the `test` extra, and so on. Installing also compiles.
$(VENV)/has-%: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@$(BIN)/python -m compileall -q blockalloc tests
	@touch $@ $(VENV)/built $(if $(filter dev bench,$*),$(VENV)/has-test) $(if $(filter dev bench test,$*),$(VENV)/has-parquet)

$(VENV)/built: $(COMPILED) | $(BIN)/python
	@[ -e $@ ] && [ -z "$$(find $(COMPILED) -newer $@)" ] || $(BIN)/python -m pip install --quiet --editable .
	@touch $@
