# The library, the program, and the libraries that travel with them in lib/gpushim.
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(foreach folder,$(1),shim/$(folder)/*.c)))
LIBRARY := $(BUILD)/lib/libgpushim.so
PROGRAM := $(BUILD)/bin/gpushim
LIBRARY_OBJECTS := $(call objects,common preload)
PROGRAM_OBJECTS := $(call objects,common model diagnose symbols output cli)
PROGRAM_LIBS := -ldw -lelf -liberty -ljansson -lm -pthread

all: $(LIBRARY) $(PROGRAM)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) -fPIC -fvisibility=hidden -fexceptions $(COMPILE_FLAGS) -MMD -MP -c $< -o $@

$(LIBRARY): $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared $(CFLAGS) $(LDFLAGS) -Wl,-soname,libgpushim.so,-z,defs,-z,nodelete,-z,now,-Bsymbolic \
	    $^ -ldl -pthread -o $@

$(PROGRAM): $(PROGRAM_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib/gpushim' $^ $(PROGRAM_LIBS) -o $@

-include $(sort $(LIBRARY_OBJECTS:.o=.d) $(PROGRAM_OBJECTS:.o=.d))
