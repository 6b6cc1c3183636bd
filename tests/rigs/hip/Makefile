# Installs ROCm's HIP runtime and builds the stand-in HSA library beneath it. See README.md.

HERE := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
RIGS ?= $(HERE)/../../../.rigs
PYTHON ?= python3

RIG := $(abspath $(RIGS))/hip
ROCM := $(RIG)/rocm
STAND_IN := $(RIG)/libhsa-stand-in.so
FRONT := $(ROCM)/lib/libamdhip64.so.7
LLVM := libLLVM.so.19.1
OWN_LLVM := libLLVM-comgr.so
SOURCES := $(wildcard $(HERE)/hsa/*.cpp $(HERE)/hsa/*.c)
OBJECTS := $(SOURCES:$(HERE)/hsa/%=$(RIG)/objects/%.o)

# A fortified longjmp refuses to change stacks, and so does a shadow stack.
FLAGS := -O2 -g -fPIC -Wall -Wextra -U_FORTIFY_SOURCE -fcf-protection=none -ftls-model=initial-exec

.PHONY: all
all: $(RIG)/env.sh

$(ROCM)/.installed:
	micromamba create --yes --quiet --prefix $(ROCM) --override-channels --channel conda-forge \
		hip-runtime-amd=6.3.3 rocm-device-libs=6.4.3 patchelf
	touch $@

# comgr and the Level Zero rig's PoCL each register clang's options with libLLVM, which aborts if
# they share it. As in AMD's own packages, comgr gets an LLVM to itself. The files are replaced
# and not edited, since they are links into micromamba's cache.
$(ROCM)/lib/$(OWN_LLVM): $(ROCM)/.installed
	cd $(@D) && comgr=$$(readlink -f libamd_comgr.so) && \
		../bin/patchelf --replace-needed $(LLVM) $(OWN_LLVM) --output comgr.new $$comgr && \
		../bin/patchelf --set-soname $(OWN_LLVM) --output llvm.new $(LLVM) && \
		mv llvm.new $(OWN_LLVM) && mv comgr.new $$comgr

$(RIG)/packages/.installed:
	$(PYTHON) -m pip install --quiet --upgrade --target $(@D) msgpack pyelftools
	touch $@

$(RIG)/objects/%.cpp.o: $(HERE)/hsa/%.cpp $(HERE)/hsa/stand_in.h $(ROCM)/.installed
	@mkdir -p $(@D)
	$(CXX) -std=c++20 $(FLAGS) -idirafter $(ROCM)/include -c $< -o $@

$(RIG)/objects/%.c.o: $(HERE)/hsa/%.c
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

# libamdhip64 looks in its own folder before any other, so the stand-in must take the real
# library's place there.
$(STAND_IN): $(OBJECTS) $(HERE)/hsa/exports.map
	$(CXX) -shared -pthread $(OBJECTS) -o $@ \
		-Wl,-soname,libhsa-runtime64.so.1,--version-script,$(HERE)/hsa/exports.map
	ln -sf $@ $(ROCM)/lib/libhsa-runtime64.so.1

# The runtime behind the front is renamed, so that the two count as one copy. The calls that are
# left out give no status, or have more arguments than the front passes on.
$(FRONT): $(HERE)/rocm7.c $(ROCM)/.installed
	@mkdir -p $(RIG)/objects
	cd $(@D) && ../bin/patchelf --set-soname librocm6.so --output runtime.new libamdhip64.so.6 && \
		mv runtime.new librocm6.so
	nm -D --defined-only $(@D)/librocm6.so | sed -n 's/.* T \(hip[A-Z][^@]*\).*/FORWARD(\1)/p' | \
		grep -v 'Name\|String\|ChannelDesc\|Ext.*Launch\|HccModule' | sort -u > $(RIG)/objects/forwarded.h
	$(CC) $(FLAGS) -shared -I$(RIG)/objects $< -o $@ \
		-Wl,--no-as-needed,-rpath,'$$ORIGIN' -L$(@D) -lrocm6 -Wl,--as-needed -ldl
	ln -sf $(@F) $(@D)/libamdhip64.so

$(RIG)/env.sh: $(HERE)/env.sh.in $(HERE)/python/hip_rig/twins.py $(STAND_IN) $(FRONT) \
		$(ROCM)/lib/$(OWN_LLVM) $(RIG)/packages/.installed
	rm -rf $(RIG)/twins
	sed -e 's|@RIG@|$(RIG)|g' -e 's|@HERE@|$(HERE)|g' $< > $@
