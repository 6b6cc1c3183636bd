# Builds the simulated CUDA driver. Its header comment says what it does and does not model.

HERE := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
RIGS ?= $(HERE)/../../../.rigs
RIG := $(abspath $(RIGS))/cuda

.PHONY: all
all: $(RIG)/env.sh

$(RIG)/libcuda.so.1: $(HERE)/libcuda.c
	@mkdir -p $(@D)
	$(CC) -O1 -g -Wall -shared -fPIC -pthread -Wl,-soname,libcuda.so.1 $< -o $@ -ldl

$(RIG)/env.sh: $(RIG)/libcuda.so.1
	echo 'export LD_LIBRARY_PATH="$(RIG)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"' > $@
