/* Reads uses from a kernel's arguments, a copy's ends and a collective's buffers. */
#include "model/races/given.h"

enum { STRAY_SETS = POINTER_LIMIT / 64, STATUS_SIZE_LIMIT = 64, LEAST_COUNT = 16 };

/* PyTorch's blocks are nothing but room for tensors. */
static struct region *live_region(struct target target)
{
    const struct region *region = target.tensor ? target.tensor : target.block;
    const char *pool = region && !target.tensor && region->site ? region->site->key.pool : NULL;
    bool cache = pool && strcmp(pool, "PyTorch") == 0 && region->kind == MEMORY_DEVICE &&
                 origin_cached_by(&region->origin);
    return region && !region->ending && !cache ? (struct region *)region : NULL;
}

static void add(struct given *given, struct region *region, struct use use, bool stray)
{
    given->partial |= given->count == POINTER_LIMIT;
    if (region && given->count < POINTER_LIMIT)
        given->items[given->count++] = (struct given_use){region, use, stray};
}

static bool on_host(const struct region *region)
{
    return region->kind == MEMORY_PINNED || region->kind == MEMORY_REGISTERED;
}

static bool on_device(const struct region *block)
{
    return block && !on_host(block) && block->kind != MEMORY_MANAGED;
}

/* A copy to pageable memory waits, as does one between two places on the host, and a plain memset there. */
static bool ends_on_host(const struct model *model, const struct work *work, const struct pointer *ends,
                         size_t count)
{
    const struct region *to = count ? ends[0].target.block : NULL;
    if (work->event.kind == WORK_MEMSET)
        return to && on_host(to) && !strstr(model_call_name(model, &work->origin), "Async");
    return !to || (!on_device(to) && !on_device(ends[count - 1].target.block));
}

static void read_ends(const struct model *model, const struct work *work, struct given *given)
{
    struct pointer ends[POINTER_LIMIT];
    size_t count = work_pointers(model, work, ends);
    given->partial = !count;
    /* From the host to no block is to a module's variable. */
    given->indirect = count && work->event.kind == WORK_COPY && work->event.size >= sizeof(void *) &&
                      !ends[0].target.block && !on_device(ends[count - 1].target.block);
    given->internal = count && on_device(ends[0].target.block) && on_device(ends[count - 1].target.block);
    given->on_host = ends_on_host(model, work, ends, count);
    given->polled = count && !on_device(ends[0].target.block) && work->event.size <= STATUS_SIZE_LIMIT;
    for (const struct pointer *end = ends; end < ends + count && end->length; end++) {
        given->crosses |= on_device(end->target.block) && end->target.block->device != work->event.device;
        add(given, live_region(end->target),
            (struct use){NULL, end->value, end->length, end->index, .access = end->access}, false);
    }
}

/* False if that parameter is no integer. */
static bool read_integer(const struct work *work, size_t index, uint64_t *value)
{
    const struct parameter *parameter = &work->kernel->event.parameters[index];
    enum parameter_kind kind = work->kernel->types[index].kind;
    *value = 0;
    return (kind == PARAMETER_SIGNED || kind == PARAMETER_UNSIGNED) && parameter->size <= sizeof *value &&
           work_read(work, parameter->offset, value, parameter->size);
}

/* Any integer but the count of the whole region. */
static bool takes_offset(const struct work *work, const struct pointer *pointer, const struct region *region)
{
    uint64_t value;
    for (size_t i = 0; i < work->kernel->event.parameter_count; i++)
        if (read_integer(work, i, &value) && value != region->size &&
            value * pointer->element != region->size)
            return true;
    return false;
}

/* Of the elements or the rows in that many bytes. */
static bool takes_count(const struct work *work, uint64_t bytes)
{
    uint64_t value;
    for (size_t i = 0; i < work->kernel->event.parameter_count; i++)
        if (read_integer(work, i, &value) && value >= LEAST_COUNT && bytes % value == 0)
            return true;
    return false;
}

/* A kernel that takes a range by its two ends needs no count. */
static bool may_be_end(const struct work *work, const struct pointer *pointer, const struct pointer *before)
{
    const struct region *below = live_region(before->target);
    if (!below || pointer->value - below->address > below->size || pointer->value <= before->value ||
        pointer->whole != before->whole || pointer->access != before->access)
        return false;
    if (!pointer->whole)
        return !pointer->target.tensor && pointer->index == before->index &&
               pointer->at == before->at + sizeof pointer->value;
    return pointer->index == before->index + 1 &&
           work->kernel->types[pointer->index].kind == PARAMETER_POINTER &&
           !takes_count(work, pointer->value - before->value);
}

/* Whether the kernel may wait for a flag there, or set one that the host waits for. */
static bool may_signal(const struct parameter_type *type, const struct pointer *pointer)
{
    const struct region *block = pointer->target.block;
    if (block && block->kind == MEMORY_MANAGED)
        return type->to_integer && pointer->access != ONLY_READS && block->size <= FLAGS_SIZE_LIMIT;
    return block && on_host(block) && (pointer->access != ONLY_READS || type->to_integer);
}

static bool graph_signals(const struct model *model, struct graph *graph)
{
    struct pointer pointers[POINTER_LIMIT];
    for (const struct work *node = graph->flags_sought ? NULL : graph->kernels; node; node = node->next)
        for (size_t i = node->kernel ? work_pointers(model, node, pointers) : 0; i--;) {
            const struct parameter_type *type = &node->kernel->types[pointers[i].index];
            graph->keeps_to_itself &=
                !pointers[i].whole || !(type->to_volatile || may_signal(type, &pointers[i]));
        }
    graph->flags_sought = true;
    return !graph->keeps_to_itself;
}

/* A struct's unused bytes hold whatever was there before, so a word in one counts only while it has pointed
 * to live memory in every launch of its kernel. A library gives a kernel only its operands, from their
 * beginnings. A program's own kernel may get a struct of all the buffers, or an offset. */
static void read_arguments(const struct model *model, const struct work *work, struct given *given)
{
    struct pointer pointers[POINTER_LIMIT];
    struct kernel *kernel = work->kernel;
    size_t count = kernel ? work_pointers(model, work, pointers) : 0;
    uint64_t pointing[STRAY_SETS] = {0};
    bool by_library = work->origin.stack && work->origin.stack->via;
    given->partial = !kernel || work->argument_size == ARGUMENT_BYTES_LIMIT ||
                     kernel->event.parameter_count == PARAMETER_LIMIT;
    for (const struct pointer *pointer = pointers; pointer < pointers + count; pointer++) {
        const struct parameter_type *type = &kernel->types[pointer->index];
        struct region *region = live_region(pointer->target);
        size_t word = (kernel->event.parameters[pointer->index].offset + pointer->at) / sizeof pointer->value;
        uint64_t bit = UINT64_C(1) << word % 64;
        bool stray = !pointer->whole && kernel->stray_words[word / 64] & bit;
        given->signals |= type->to_volatile && pointer->value;
        if (!region || (type->kind >= PARAMETER_SIGNED && type->kind <= PARAMETER_REAL))
            continue;
        pointing[word / 64] |= bit;
        given->signals |= !stray && may_signal(type, pointer);
        bool to_struct = !by_library && type->kind == PARAMETER_POINTER && !type->element;
        given->indirect |= to_struct || strcmp(parameter_pointee(*type), "pointer") == 0;
        bool own = !by_library && region->kind != MEMORY_TENSOR;
        add(given, region,
            (struct use){.address = pointer->value,
                         .index = pointer->index,
                         .word = word,
                         .access = pointer->access,
                         .in_struct = !pointer->whole,
                         .doubtful = (own && !pointer->whole) ||
                                     (pointer > pointers && may_be_end(work, pointer, pointer - 1)),
                         .steered = own && takes_offset(work, pointer, region),
                         .to_integer = type->to_integer},
            stray);
    }
    for (size_t i = 0; kernel && i < STRAY_SETS; i++)
        kernel->stray_words[i] |= ~pointing[i];
}

static void add_buffer(const struct model *model, struct given *given, uint64_t address, uint64_t length,
                       enum access access)
{
    if (length)
        add(given, live_region(target_at(model, address, 1, model->now)),
            (struct use){NULL, address, length, access == ONLY_READS, .access = access}, false);
}

enum share { NONE, ONE, ONE_AT_ROOT, ALL, ALL_AT_ROOT };

/* How many times its count an operation reads and writes. A name stands for those that begin with it. */
static const struct extent {
    const char *name;
    enum share read, written;
} extents[] = {
    {"ncclAllReduce", ONE, ONE},     {"ncclReduceScatter", ALL, ONE},  {"ncclReduce", ONE, ONE_AT_ROOT},
    {"ncclAllGather", ONE, ALL},     {"ncclAlltoAll", ALL, ALL},       {"ncclBroadcast", ONE_AT_ROOT, ONE},
    {"ncclBcast", ONE_AT_ROOT, ONE}, {"ncclGather", ONE, ALL_AT_ROOT}, {"ncclScatter", ALL_AT_ROOT, ONE},
    {"ncclSend", ONE, NONE},         {"ncclRecv", NONE, ONE},          {"", NONE, NONE}};

static uint64_t bytes_of(const struct operation *operation, enum share share)
{
    static const uint8_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    const struct nccl_event *event = &operation->event;
    bool at_root = share == ONE_AT_ROOT || share == ALL_AT_ROOT;
    if (share == NONE || (unsigned)event->datatype >= sizeof sizes || event->size <= 0 ||
        (at_root && event->rank != operation->own_rank))
        return 0;
    return event->count * sizes[event->datatype] * (share >= ALL ? event->size : 1);
}

/* What is in place already is not written: a root's data, or a rank's own share. */
static void read_buffers(const struct model *model, const struct operation *operation, struct given *given)
{
    const struct nccl_event *event = &operation->event;
    const char *name = model->call_names[operation->origin.call % CALL_ID_LIMIT];
    const struct extent *extent = extents;
    while (strncmp(name, extent->name, strlen(extent->name)) != 0)
        extent++;
    uint64_t read = bytes_of(operation, extent->read), written = bytes_of(operation, extent->written);
    bool in_place = read && !strstr(name, "Reduce") &&
                    (event->from - event->to < written || event->to - event->from < read);
    uint64_t below = !in_place ? written : event->from > event->to ? event->from - event->to : 0;
    given->partial |= !read && !written;
    add_buffer(model, given, event->from, read, ONLY_READS);
    add_buffer(model, given, event->to, below, WRITES);
    if (in_place && below + read < written)
        add_buffer(model, given, event->from + read, written - below - read, WRITES);
}

static void read_operations(const struct model *model, const struct work *work, struct given *given)
{
    const struct operations *open = &model->collectives.unsettled;
    size_t read = 1;
    if (work->operation)
        read_buffers(model, work->operation, given);
    for (size_t i = 0; i < open->count; i++) {
        const struct operation *operation = open->items[i];
        if (operation != work->operation && operation->launched &&
            operation->event.stream == work->event.stream && operation->last == work->event.position) {
            read_buffers(model, operation, given);
            read++;
        }
    }
    given->partial |= read != work->operation_count;
}

void given_to(const struct model *model, const struct work *work, struct given *given)
{
    enum work_kind kind = work->event.kind;
    given->count = 0;
    given->partial = kind == WORK_GRAPH || kind == WORK_OPERATION;
    given->signals = kind == WORK_GRAPH && (!work->graph || graph_signals(model, work->graph));
    given->indirect = given->on_host = given->polled = given->internal = given->crosses = false;
    if (work->collective)
        read_operations(model, work, given);
    else if (kind == WORK_KERNEL)
        read_arguments(model, work, given);
    else if (kind == WORK_COPY || kind == WORK_MEMSET)
        read_ends(model, work, given);
}
