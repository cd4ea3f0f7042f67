# Builds gpushim into $(BUILD). Each folder's rules are in its own .mk file.
VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g

CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc)))
CUDA_INCLUDES = -isystem $(CUDA_HOME)/include -isystem $(CUDA_HOME)/extras/CUPTI/include
NVCC = $(CUDA_HOME)/bin/nvcc
PYTHON = python3

# The user's CFLAGS come last.
COMPILE_FLAGS = -std=c11 -D_GNU_SOURCE -DGPUSHIM_VERSION='"$(VERSION)"' -Wall -Wextra -Werror -Ishim -Iinclude \
                $(CUDA_INCLUDES) $(CPPFLAGS) $(CFLAGS)

.PHONY: all clean
all:

include $(wildcard shim/*.mk demo/*.mk tests/*.mk tests/*/*.mk)

clean:
	rm -rf $(BUILD)
