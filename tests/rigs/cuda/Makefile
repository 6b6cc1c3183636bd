# Builds the simulated CUDA driver. Its header comment says what it does and does not model.

HERE := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
RIGS ?= $(HERE)/../../../.rigs
PYTHON ?= python3
RIG := $(abspath $(RIGS))/cuda

.PHONY: all
all: $(RIG)/env.sh

$(RIG)/libcuda.so.1: $(HERE)/libcuda.c
	@mkdir -p $(@D)
	$(CC) -O1 -g -Wall -shared -fPIC -pthread -Wl,-Bsymbolic,-soname,libcuda.so.1 $< -o $@ -ldl

# The oldest bindings that the plugin takes, where the environment has the newest.
$(RIG)/bindings12/.installed:
	$(PYTHON) -m pip install --quiet --upgrade --no-deps --target $(@D) cuda-bindings==12.9.4
	touch $@

$(RIG)/env.sh: $(RIG)/libcuda.so.1 $(RIG)/bindings12/.installed
	echo 'export LD_LIBRARY_PATH="$(RIG)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"' > $@
