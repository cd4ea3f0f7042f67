# The GPU tests again, with the programs compiled by CUDA 12's nvcc and linked with its runtime.
TOOLKIT12 ?= .toolchain/nvcc12
RUNTIME12 := $(BUILD)/runtime12

.PHONY: gpu-build-cuda12 test-gpu-cuda12

# The library and the monitor are links to the main build's, since one binary must serve both runtimes.
gpu-build-cuda12: all
	$(if $(wildcard $(TOOLKIT12)/bin/nvcc),,$(error CUDA 12's nvcc is missing. Run `make setup-nvcc12`, or set TOOLKIT12))
	@$(MAKE) --no-print-directory BUILD=$(RUNTIME12) NVCC=$(TOOLKIT12)/bin/nvcc \
	    CUDA_LIBRARIES=-L$(TOOLKIT12)/targets/x86_64-linux/lib gpu-programs
	@ln -sf ../lib ../bin $(RUNTIME12)
	@touch $(RUNTIME12)/programs/gpu/complete

# The frameworks bring their own runtime.
test-gpu-cuda12: $(if $(wildcard $(RUNTIME12)/programs/gpu/complete),,gpu-build-cuda12)
	@$(MAKE) --no-print-directory BUILD=$(RUNTIME12) test-gpu \
	    PYTEST='$(PYTHON) -m pytest tests/e2e --build=$(RUNTIME12) --cuda12 --ignore=tests/e2e/test_frameworks.py'
