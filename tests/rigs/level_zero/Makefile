# Installs and builds the Level Zero rigs. See README.md.
HERE := $(dir $(abspath $(lastword $(MAKEFILE_LIST))))
RIGS ?= $(HERE)../../../.rigs
OUT := $(abspath $(RIGS))/level_zero
CONDA := $(OUT)/conda

# Level Zero's headers and an old loader, Intel's GPU driver with ocloc, and a SPIR-V validator.
DEBIAN_PACKAGES := libze-dev libze1 intel-opencl-icd spirv-tools
# Intel's CPU runtime 2026.2 needs a newer hwloc than PoCL takes.
CONDA_PACKAGES := level-zero=1.33 pocl-cpu=7.1 intel-opencl-rt=2025.3 opencl-headers
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300

OBJECTS := $(patsubst $(HERE)%.cpp,$(OUT)/objects/%.o,$(wildcard $(HERE)*.cpp))
CXXFLAGS := -std=c++17 -O1 -fPIC -fvisibility=hidden -Wall -Wextra -Wno-missing-field-initializers

.PHONY: all debian
all: $(OUT)/env.sh $(OUT)/libze_rig.so $(OUT)/sid/installed

debian:
	@dpkg -s $(DEBIAN_PACKAGES) >/dev/null 2>&1 || \
	    { $(APT) update && $(APT) install -y --no-install-recommends $(DEBIAN_PACKAGES); }

$(CONDA)/installed: $(HERE)Makefile
	micromamba create --quiet --yes --prefix $(CONDA) --override-channels --channel conda-forge \
	    $(CONDA_PACKAGES)
	touch $@

$(OUT)/sid/installed: $(HERE)install_sid
	rm -rf $(@D)
	$< $(@D)
	touch $@

$(OUT)/objects/%.o: $(HERE)%.cpp $(wildcard $(HERE)*.h) | debian $(CONDA)/installed
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -idirafter $(CONDA)/include -c $< -o $@

# The loader unloads its drivers at exit, which must not take the code from under their threads.
$(OUT)/libze_rig.so: $(OBJECTS)
	$(CXX) -shared $^ $(CONDA)/lib/libOpenCL.so -Wl,-rpath,$(CONDA)/lib -Wl,-z,nodelete -o $@

# Only the loader, and the libstdc++ that it needs, go on the search path. NumPy would otherwise
# load the system's older libstdc++ first.
$(OUT)/env.sh: $(HERE)env.sh.in | $(CONDA)/installed
	mkdir -p $(OUT)/loader
	cd $(OUT)/loader && ln -sf ../conda/lib/libze_*.so.1 ../conda/lib/libstdc++.so.6 .
	sed -e 's|@RIGS@|$(OUT)|g' -e 's|@HERE@|$(HERE)|g' $< > $@
