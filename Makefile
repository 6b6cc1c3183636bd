# Each target sets up what it needs, in .venv.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The tests start hundreds of processes, and each would compile the modules again.
unexport PYTHONDONTWRITEBYTECODE

PIP := python -m pip --quiet --disable-pip-version-check
NATIVE := $(wildcard core/crossqueue/runtime/*.pyx core/crossqueue/runtime/native/* \
	core/crossqueue/jax/*.pyx core/crossqueue/jax/*.pxi plugins/host/src/crossqueue_host/pool/*)
PLUGINS := $(filter-out host,$(patsubst plugins/%/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml)))
RIGS := $(patsubst tests/rigs/%/check,%,$(wildcard tests/rigs/*/check))
REQUIRE ?= host,debug
# The demo takes a vendor's plugin only where the vendor's driver is there.
PRESENT := $(if $(wildcard /dev/nvidiactl),cuda) $(if $(wildcard /dev/kfd),hip) \
	$(if $(wildcard /sys/module/i915 /sys/module/xe),level_zero) \
	$(if $(wildcard /etc/OpenCL/vendors/*.icd),opencl)

.PHONY: demo test test-conformance test-project lint rigs test-rigs wheels setup

demo: .venv/core $(addprefix .venv/plugin-,$(PRESENT))
	crossqueue demo

# The two run side by side. Each one's output comes whole, when it ends.
test: setup
	$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync test-conformance test-project

test-conformance: setup
	PYTHONPATH=tests python -m pytest -q --pyargs crossqueue.testing --require $(REQUIRE) \
		-p recording --recompile tests/cuda/assemble.py

test-project: setup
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

# Into dist/, for every supported Python, or for some with PYTHONS="3.13 3.14".
wheels:
	$(PYTHON) tools/wheels/build.py $(PYTHONS)

setup: .venv/tools $(addprefix .venv/plugin-,$(PLUGINS))

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml setup.py plugins/host/pyproject.toml plugins/host/setup.py \
		$(NATIVE) | .venv/bin/python
	$(PIP) install -e . -e plugins/host
	touch $@

.venv/plugin-%: plugins/%/pyproject.toml .venv/core
	$(PIP) install -e plugins/$*
	touch $@

.venv/tools: tests/requirements.txt .venv/core
	$(PIP) install -r $<
	touch $@
