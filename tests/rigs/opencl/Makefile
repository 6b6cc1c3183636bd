# Installs two real OpenCL drivers for the CPU. See README.md.
HERE := $(dir $(abspath $(lastword $(MAKEFILE_LIST))))
RIGS ?= $(HERE)../../../.rigs
OUT := $(abspath $(RIGS))/opencl
CONDA := $(OUT)/conda

# Intel's runtime 2026.2 needs a newer hwloc than PoCL takes.
CONDA_PACKAGES := pocl-cpu=7.1 intel-opencl-rt=2025.3 opencl-headers spirv-tools

.PHONY: all
all: $(OUT)/env.sh

$(CONDA)/installed: $(HERE)Makefile
	micromamba create --quiet --yes --prefix $(CONDA) --override-channels --channel conda-forge \
	    $(CONDA_PACKAGES)
	touch $@

# Only the loader, and the libstdc++ that the drivers need, go on the search path. NumPy would
# otherwise load the system's older libstdc++ first.
$(OUT)/env.sh: $(HERE)env.sh.in | $(CONDA)/installed
	mkdir -p $(OUT)/loader
	cd $(OUT)/loader && ln -sf ../conda/lib/libOpenCL.so.1 ../conda/lib/libstdc++.so.6 .
	sed -e 's|@RIG@|$(OUT)|g' $< > $@
