# The simulated NCCL, and programs that run on it or on the real one.
NCCL_PROGRAMS := $(addprefix $(BUILD)/programs/driver/nccl_,linked by_handle cost steps)
SIM_NCCL := $(BUILD)/sim/libnccl.so.2
NCCL_LINK = $(CC) -Itests/sim $(COMPILE_FLAGS) -g -O0 $(LDFLAGS) $< $(1) $(DRIVER_LIBRARY) -o $@

programs gpu-programs: $(NCCL_PROGRAMS)
$(NCCL_PROGRAMS): tests/sim/nccl/nccl.h | $(SIM_NCCL)

NCCL_PLUGINS := $(BUILD)/tests/nccl/linked.so $(BUILD)/tests/nccl/own_copy.so
programs: $(NCCL_PLUGINS) $(BUILD)/programs/driver/nccl_static $(BUILD)/programs/driver/nccl_probe
$(NCCL_PROGRAMS) $(NCCL_PLUGINS) $(BUILD)/programs/driver/nccl_static: tests/nccl/share_id.h

$(SIM_NCCL): tests/sim/nccl/nccl.c tests/sim/nccl/nccl.h | sim
	$(begin)
	$(CC) -shared -fPIC -Wl,-soname,$(@F) $(COMPILE_FLAGS) $(LDFLAGS) $< $(DRIVER_LIBRARY) -o $@

$(BUILD)/programs/driver/nccl_linked: tests/nccl/job.c
	$(begin)
	$(call NCCL_LINK,$(SIM_NCCL))

$(BUILD)/programs/driver/nccl_by_handle: tests/nccl/job.c
	$(begin)
	$(call NCCL_LINK,-DBY_HANDLE)

$(BUILD)/programs/driver/nccl_cost: tests/nccl/cost.c
	$(begin)
	$(call NCCL_LINK,$(SIM_NCCL))

$(BUILD)/programs/driver/nccl_steps: tests/nccl/steps.c
	$(begin)
	$(call NCCL_LINK,$(SIM_NCCL))

$(BUILD)/programs/driver/nccl_static: tests/nccl/job.c $(SIM_NCCL)
	$(begin)
	$(call NCCL_LINK,tests/sim/nccl/nccl.c)

$(BUILD)/programs/driver/nccl_probe: tests/nccl/probe.c | sim
	$(begin)
	$(call NCCL_LINK,-fPIE -pie)

$(BUILD)/tests/nccl/linked.so: tests/nccl/job.c $(SIM_NCCL)
	$(begin)
	$(call NCCL_LINK,-shared -fPIC $(SIM_NCCL))

$(BUILD)/tests/nccl/own_copy.so: tests/nccl/job.c $(SIM_NCCL)
	$(begin)
	$(call NCCL_LINK,-shared -fPIC tests/sim/nccl/nccl.c)

# Needs a GPU, and the real libnccl.so.2 on the loader's path.
.PHONY: bench-nccl
bench-nccl: all $(BUILD)/programs/driver/nccl_cost
	$(PROGRAM) run --log-dir=$(BUILD)/bench-logs -- $(BUILD)/programs/driver/nccl_cost

bench-merge: $(BUILD)/programs/driver/nccl_linked
