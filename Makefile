# Each target sets up what it needs, in .venv.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

PIP := python -m pip --quiet --disable-pip-version-check
NATIVE := $(wildcard core/crossqueue/runtime/*.pyx core/crossqueue/runtime/native/* \
	plugins/host/src/crossqueue_host/pool/*)
GPU_PLUGINS := cuda hip level_zero
RIGS := $(patsubst tests/rigs/%/check,%,$(wildcard tests/rigs/*/check))
REQUIRE ?= host,debug
# The demo takes a vendor's plugin only where the vendor's driver is there.
PRESENT := $(if $(wildcard /dev/nvidiactl),cuda) $(if $(wildcard /dev/kfd),hip) \
	$(if $(wildcard /sys/module/i915 /sys/module/xe),level_zero)

.PHONY: demo test lint rigs test-rigs setup

demo: .venv/core $(addprefix .venv/plugin-,$(PRESENT))
	crossqueue demo

test: setup
	PYTHONPATH=tests python -m pytest -q --pyargs crossqueue.testing --require $(REQUIRE) \
		-p recording --recompile tests/cuda/assemble.py
	python -m pytest -q -n 2 --dist worksteal tests --require $(REQUIRE)

lint: setup
	ruff check .
	ruff format --check .
	mypy
	lint-imports

rigs: .venv/bin/python
	for rig in $(RIGS); do $(MAKE) -C tests/rigs/$$rig || exit; done

test-rigs: setup rigs
	for rig in $(RIGS); do tests/rigs/$$rig/check || exit; done

setup: .venv/tools $(addprefix .venv/plugin-,$(GPU_PLUGINS))

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml plugins/host/pyproject.toml $(NATIVE) | .venv/bin/python
	$(PIP) install -e . -e plugins/host
	touch $@

.venv/plugin-%: plugins/%/pyproject.toml .venv/core
	$(PIP) install -e plugins/$*
	touch $@

.venv/tools: tests/requirements.txt .venv/core
	$(PIP) install -r $<
	touch $@
