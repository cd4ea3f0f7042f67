/* The rules for races between streams, from tables of invented events. */
#include "model/model.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define SIZE UINT64_C(0x100000)
/* Blocks that every scene starts with; a scene allocates ASYNC and its tensors itself. Y begins at X's end.
 */
#define X UINT64_C(0x7f0000000000)
#define Y (X + SIZE)
#define Z (X + 4 * SIZE)
#define FLAG (X + 6 * SIZE)
#define HOST_FLAG (FLAG + 512)
#define MANAGED_FLAG (FLAG + 1024)
#define ELSEWHERE (X + 14 * SIZE) /* on the other GPU */
#define PINNED (X + 8 * SIZE)
#define MANAGED (X + 10 * SIZE)
#define ASYNC (X + 12 * SIZE)
#define TENSOR (X + 16 * SIZE)
#define PAGEABLE (X + 32 * SIZE)

enum { LEGACY = 1, BLOCKING, PER_THREAD_STREAM, OTHER_GPU, A, B, C };
enum {
    FILL = 1,
    SCALE,
    SUM,
    OTHER_SCALE,
    SPAN,
    WAITER,
    SPINNER,
    OTHER_FILL,
    WALK,
    PACKED,
    OTHER_PACKED,
    COLLECTIVE,
    KERNELS
};
enum { CACHE_STACK = 2, EVENT = 0x100, OTHER_EVENT, GRAPH = 0x200, STEP_LIMIT = 12 };

static const char *const kernel_names[KERNELS] = {
    [FILL] = "_Z4fillPfi",          [SCALE] = "_Z5scalePfS_i",
    [SUM] = "_Z3sumPKfPfi",         [OTHER_SCALE] = "_Z4edgePfS_i",
    [SPAN] = "_Z4spanPfS_",         [WAITER] = "_Z4waitPiPf",
    [SPINNER] = "_Z4spinPVi",       [PACKED] = "_Z3one4Pair",
    [OTHER_FILL] = "_Z4restPfi",    [WALK] = "_Z4walkP4Meshi",
    [OTHER_PACKED] = "_Z3two4Pair", [COLLECTIVE] = "_Z21ncclDevKernel_Generic4Pair"};

struct step {
    enum event_type type;
    uint32_t stream, kind;
    uint64_t a, b, size;
    uint32_t flags, kernel;
};

/* clang-format off */
#define RUN(on, name, first, second) {.type = EVENT_WORK, on, WORK_KERNEL, first, second, .kernel = (name)}
#define RUN_WITH(on, name, first, how) {.type = EVENT_WORK, on, WORK_KERNEL, first, .flags = (how), .kernel = (name)}
#define COPY_PART(on, to, from, bytes) {.type = EVENT_WORK, on, WORK_COPY, to, from, bytes}
#define COPY(on, to, from) COPY_PART(on, to, from, SIZE)
#define BLOCKING_COPY(to, from) {.type = EVENT_WORK, LEGACY, WORK_COPY, to, from, SIZE, WORK_BLOCKING}
#define SET(on, to) {.type = EVENT_WORK, on, WORK_MEMSET, to, 0, SIZE}
#define QUEUE(on, what) {.type = EVENT_WORK, on, WORK_##what}
#define REPLAY(on, signals) {.type = EVENT_INSTANTIATED, .flags = (signals)}, {.type = EVENT_WORK, on, WORK_GRAPH, GRAPH}
#define RECORD(on, event) {.type = EVENT_RECORDED, on, .a = (event)}
#define WAIT(on, event) {.type = EVENT_WORK, on, WORK_WAIT_EVENT, event}
#define AFTER(on, other) RECORD(other, OTHER_EVENT), WAIT(on, OTHER_EVENT)
#define SYNC(on) {.type = EVENT_SYNCED, on}
#define SYNC_DEVICE {.type = EVENT_SYNCED}
#define MALLOC_ON(on) {.type = EVENT_ALLOCATION, on, MEMORY_POOL, ASYNC, .size = SIZE}
#define FREE_ON(on) {.type = EVENT_FREE, on, MEMORY_POOL, ASYNC}
#define MAKE(at, bytes) {.type = EVENT_TENSOR, .a = (at), .size = (bytes)}
#define DROP(at) {.type = EVENT_TENSOR, .a = (at), .size = -SIZE}
#define CHANGED(on, position) {.type = EVENT_SOURCE_CHANGED, on, .a = PINNED, .b = (position)}
#define NCCL_CALL(on, name, from, to, root) \
    {.type = EVENT_NCCL_ENTER, on, CALL_##name, from, to, SIZE / 8, root}, RUN(on, COLLECTIVE, 0, 0), {.type = EVENT_NCCL_LEAVE, on, CALL_##name}
/* So that no later use is the first. */
#define WRITTEN(block) SET(A, block), SYNC_DEVICE
/* clang-format on */

enum { SILENT = 0, DOUBTFUL = 1 << RACE_CAUSES };
#define SURE(cause) (1 << RACE_##cause)

static const struct scene {
    const char *name;
    unsigned expected;
    struct step steps[STEP_LIMIT];
} scenes[] = {
    /* Each rule, with its twins */
    {"no wait for the producer", SURE(UNWRITTEN), {RUN(A, FILL, X, 0), RUN(B, SUM, X, Z)}},
    {"nor for a producer with a successor",
     SURE(UNWRITTEN),
     {RUN(A, FILL, X, 0), RUN(A, FILL, X, 0), RUN(B, SCALE, X, Z)}},
    {"a chain of one kernel", SURE(UNWRITTEN), {RUN(A, SUM, MANAGED, X), RUN(B, SUM, X, Z)}},
    {"one stream", SILENT, {RUN(A, FILL, X, 0), RUN(A, SUM, X, Z), SET(A, X)}},
    {"two that may be reads", SILENT, {WRITTEN(X), RUN(A, FILL, X, 0), RUN(B, SCALE, X, Z)}},
    {"a first use that only reads", SILENT, {RUN(A, SUM, X, Y), RUN(B, SCALE, X, Z)}},
    {"managed memory, which the host fills", SILENT, {RUN(A, FILL, MANAGED, 0), RUN(B, SUM, MANAGED, Z)}},
    {"slices", SILENT, {RUN(A, FILL, X, 0), RUN(B, SUM, X + SIZE / 2, Z)}},
    {"one kernel, told its share", DOUBTFUL, {RUN(A, FILL, X, 0), RUN(B, FILL, X, 0)}},
    {"two kernels, each told its share", DOUBTFUL, {RUN(A, FILL, X, 0), RUN(B, OTHER_FILL, X, SIZE / 8)}},
    {"a producer that goes through a struct",
     SILENT,
     {RUN(A, WALK, Y, 0), SYNC(A), RUN(A, FILL, X, 0), RUN(B, SUM, X, Z)}},
    {"or through a variable",
     SILENT,
     {COPY_PART(A, PAGEABLE + 64, PAGEABLE, 8), RUN(A, FILL, X, 0), RUN(B, SUM, X, Z)}},
    {"a variable too small for a pointer",
     SURE(UNWRITTEN),
     {COPY_PART(A, PAGEABLE + 64, PAGEABLE, 4), RUN(A, FILL, X, 0), RUN(B, SUM, X, Z)}},
    {"a grid's inside and its edge", DOUBTFUL, {RUN(A, SCALE, X, Z), RUN(B, OTHER_SCALE, X, Z)}},
    {"a refill", SURE(OVERWRITTEN), {WRITTEN(X), RUN(A, SUM, X, Z), COPY(B, X, PINNED)}},
    {"a use before the refill ends", SURE(OVERWRITTEN), {WRITTEN(X), SET(B, X), RUN(A, SUM, X + 64, Z)}},
    {"two copies that overlap",
     SURE(OVERWRITTEN),
     {WRITTEN(X), COPY_PART(A, X + 100, Y, 8), COPY_PART(B, Z, X + 107, 8)}},
    {"two copies that touch", SILENT, {COPY_PART(A, X + 100, Y, 8), COPY_PART(B, Z, X + 108, 8)}},
    {"two copies of one source", SILENT, {COPY(A, Y, X), COPY(B, Z, X)}},
    {"the second half of a double buffer",
     SURE(OVERWRITTEN),
     {WRITTEN(X), RUN(A, SUM, X + SIZE / 2, Z), COPY_PART(B, X + SIZE / 2, PINNED, SIZE / 2)}},
    {"chunks, with kernels that take an offset",
     DOUBTFUL,
     {COPY_PART(A, X, PINNED, SIZE / 2), RUN(A, FILL, X, 0), COPY_PART(B, X + SIZE / 2, PINNED, SIZE / 2),
      RUN(B, FILL, X, 0), COPY_PART(A, PINNED + SIZE / 2, X, SIZE / 2)}},
    {"a short last chunk", DOUBTFUL, {COPY_PART(A, X, PINNED, SIZE - 512), RUN(B, FILL, X, SIZE / 4 - 128)}},
    {"chunks, from the last", DOUBTFUL, {RUN(B, FILL, X, SIZE / 8), COPY_PART(A, PINNED, X, SIZE / 2)}},
    {"an end pointer", DOUBTFUL, {COPY(B, Y, PINNED), RUN(A, SPAN, X, Y)}},
    {"a neighbour, with a count", SURE(UNWRITTEN), {COPY(B, Y, PINNED), RUN(A, SCALE, X, Y)}},
    {"a use before the allocation", SURE(UNALLOCATED), {MALLOC_ON(A), RUN(B, FILL, ASYNC, 0)}},
    {"a free before the allocation", SURE(UNALLOCATED), {MALLOC_ON(A), FREE_ON(B)}},
    {"a free before the use", SURE(FREED), {MALLOC_ON(A), AFTER(B, A), RUN(B, FILL, ASYNC, 0), FREE_ON(A)}},
    {"a free behind the use", SILENT, {MALLOC_ON(A), AFTER(B, A), RUN(B, FILL, ASYNC, 0), FREE_ON(B)}},
    {"no record_stream",
     SURE(REUSED),
     {MAKE(TENSOR, SIZE), SET(A, TENSOR), AFTER(B, A), RUN(B, SUM, TENSOR, Z), DROP(TENSOR),
      MAKE(TENSOR + 512, 512), RUN(A, FILL, TENSOR + 512, 0)}},
    {"the same, past a tensor that was never used",
     SURE(REUSED),
     {MAKE(TENSOR, SIZE), RUN(B, FILL, TENSOR, 0), DROP(TENSOR), MAKE(TENSOR, SIZE), DROP(TENSOR),
      MAKE(TENSOR, SIZE), SET(A, TENSOR)}},
    {"record_stream, which queries an event",
     SILENT,
     {MAKE(TENSOR, SIZE),
      RUN(B, FILL, TENSOR, 0),
      DROP(TENSOR),
      RECORD(B, EVENT),
      {.type = EVENT_QUERIED, .a = EVENT},
      MAKE(TENSOR, SIZE),
      SET(A, TENSOR)}},
    {"a tensor that a struct always has",
     SURE(UNWRITTEN),
     {MAKE(TENSOR, SIZE), RUN(A, PACKED, TENSOR, 0), RUN(B, OTHER_PACKED, TENSOR, Z)}},
    {"a struct of all the program's buffers", DOUBTFUL, {RUN(A, PACKED, X, Z), COPY(B, Z, PINNED)}},
    {"a word left over in a struct", SILENT, {RUN(B, PACKED, Z, 1), SET(A, X), RUN(B, PACKED, Z, X)}},
    {"one that is shown up later", SILENT, {RUN(B, PACKED, Z, X), RUN(B, PACKED, Z, 1), SET(A, X)}},
    {"one that may have been the producer",
     SILENT,
     {RUN(A, PACKED, Z, 1), RUN(A, PACKED, Z, X), SYNC(A), RUN(A, FILL, X, 0), RUN(B, SUM, X, Y)}},
    {"a collective that is not waited for",
     SURE(OVERWRITTEN),
     {WRITTEN(X), NCCL_CALL(A, ncclAllGather, Y, X, 0), RUN(B, SUM, X, Z)}},
    {"a collective that does not wait",
     SURE(UNWRITTEN),
     {RUN(B, FILL, X, SIZE / 4), NCCL_CALL(A, ncclSend, X, 0, 1)}},
    {"a root's data", SILENT, {WRITTEN(X), NCCL_CALL(A, ncclBroadcast, X, X, 0), COPY(B, Z, X)}},
    {"the data from a root",
     SURE(OVERWRITTEN),
     {WRITTEN(X), NCCL_CALL(A, ncclBroadcast, X, X, 1), COPY(B, Z, X)}},
    {"a rank's own share",
     SILENT,
     {WRITTEN(X), NCCL_CALL(A, ncclAllGather, X, X, 0), COPY_PART(B, Z, X, SIZE / 2)}},
    {"a source that the host changes", SURE(HOST_WROTE), {COPY(A, X, PINNED), SYNC(B), CHANGED(A, 1)}},
    {"in a program with constants",
     SURE(HOST_WROTE),
     {COPY_PART(B, PAGEABLE + 64, PAGEABLE, 8), COPY(A, X, PINNED), CHANGED(A, 1)}},
    {"after a wait for it", SILENT, {COPY(A, X, PINNED), AFTER(B, A), SYNC(B), CHANGED(A, 1)}},
    {"one that the GPU changes", SILENT, {COPY(A, X, PINNED), COPY(A, PINNED, X), CHANGED(A, 1)}},
    {"one that a callback fills", SILENT, {QUEUE(A, HOST_FUNCTION), COPY(A, X, PINNED), CHANGED(A, 2)}},

    /* Sources of order, and what looks like one */
    {"an event", SILENT, {SET(A, X), AFTER(B, A), SET(B, X)}},
    {"through a third stream", SILENT, {SET(A, X), AFTER(C, A), AFTER(B, C), SET(B, X)}},
    {"an event recorded too soon", SURE(UNWRITTEN), {RECORD(A, EVENT), SET(A, X), WAIT(B, EVENT), SET(B, X)}},
    {"or too late", SURE(UNWRITTEN), {SET(A, X), WAIT(B, EVENT), RECORD(A, EVENT), SET(B, X)}},
    {"or again, elsewhere",
     SURE(UNWRITTEN),
     {SET(A, X), RECORD(A, EVENT), RECORD(C, EVENT), WAIT(B, EVENT), SET(B, X)}},
    {"a wait after the record",
     SURE(UNWRITTEN),
     {SET(A, X), AFTER(C, LEGACY), RECORD(C, EVENT), AFTER(C, A), WAIT(B, EVENT), SET(B, X)}},
    {"a mark of our own", SURE(UNWRITTEN), {SET(A, X), {.type = EVENT_PROGRESS, A}, SET(B, X)}},
    {"a stream's sync", SILENT, {SET(A, X), SYNC(A), SET(B, X)}},
    {"another stream's", SURE(UNWRITTEN), {SET(A, X), SYNC(B), SYNC(LEGACY), SET(B, X)}},
    {"a stream's query", SILENT, {SET(A, X), {.type = EVENT_QUERIED, A}, SET(B, X)}},
    {"an event's sync", SILENT, {SET(A, X), RECORD(A, EVENT), {.type = EVENT_SYNCED, .a = EVENT}, SET(B, X)}},
    {"the device's", SILENT, {SET(A, X), SYNC_DEVICE, SET(B, X)}},
    {"another device's", SURE(UNWRITTEN), {SET(OTHER_GPU, X), SYNC_DEVICE, SET(B, X)}},
    {"a free", SILENT, {SET(A, X), {.type = EVENT_FREE, .a = Z}, SET(B, X)}},
    {"the legacy stream", SILENT, {SET(BLOCKING, X), SET(LEGACY, X), SET(PER_THREAD_STREAM, X)}},
    {"a record on it", SILENT, {SET(BLOCKING, X), RECORD(LEGACY, EVENT), SET(PER_THREAD_STREAM, X)}},
    {"a wait on it", SILENT, {SET(A, X), AFTER(LEGACY, A), SET(BLOCKING, X)}},
    {"a sync of it", SILENT, {SET(BLOCKING, X), SYNC(LEGACY), SET(A, X)}},
    {"nothing on it", SURE(UNWRITTEN), {SET(BLOCKING, X), SET(PER_THREAD_STREAM, X)}},
    {"a stream that ignores it", SURE(UNWRITTEN), {SET(LEGACY, X), SET(A, X)}},
    {"a blocking copy", SILENT, {BLOCKING_COPY(X, PAGEABLE), SET(A, X)}},
    {"one within the device", SURE(UNWRITTEN), {BLOCKING_COPY(X, Y), SET(A, X)}},
    {"one between GPUs",
     SILENT,
     {SET(OTHER_GPU, ELSEWHERE), BLOCKING_COPY(X, ELSEWHERE), SET(OTHER_GPU, ELSEWHERE)}},
    {"a plain memset of pinned memory", SILENT, {SET(LEGACY, PINNED), COPY(A, X, PINNED)}},
    {"a flag that is copied to the host", SILENT, {SET(A, X), COPY_PART(A, HOST_FLAG, FLAG, 4), SET(B, X)}},
    {"into an array of them", SILENT, {SET(A, X), COPY_PART(A, PINNED, FLAG, 4), SET(B, X)}},
    {"a small result whose source is freed early",
     SURE(FREED),
     {MALLOC_ON(A), AFTER(B, A), COPY_PART(B, PINNED, ASYNC, 4), FREE_ON(A)}},
    {"or is not yet there", SURE(UNWRITTEN), {SET(A, X), COPY_PART(B, HOST_FLAG, X, 4)}},
    {"a result that is copied there", SURE(UNWRITTEN), {SET(A, X), COPY_PART(A, PINNED, Y, 128), SET(B, X)}},
    {"a managed flag", SILENT, {RUN(A, WAITER, MANAGED_FLAG, X), SET(B, X)}},
    {"an array of flags", SILENT, {WRITTEN(Y), RUN(A, WAITER, Y, X), RUN(B, WAITER, Y, Z), SET(B, X)}},
    {"a copy to pageable memory", SILENT, {SET(A, X), COPY(A, PAGEABLE, X), SET(B, X)}},
    {"a launch that blocks", SILENT, {RUN_WITH(A, FILL, X, WORK_FINISHED), SET(B, X)}},
    {"a launch's own event", SILENT, {RUN_WITH(A, FILL, X, WORK_HIDES_ORDER), WAIT(B, EVENT), SET(B, X)}},
    {"a callback", SILENT, {SET(A, X), QUEUE(A, HOST_FUNCTION), SET(B, X)}},
    {"a value", SILENT, {SET(A, X), QUEUE(A, WRITE_VALUE), SET(B, X)}},
    {"a wait for later work", SILENT, {QUEUE(B, WAIT_VALUE), SET(B, X), SET(A, X), QUEUE(A, WRITE_VALUE)}},
    {"one that is over", SURE(UNWRITTEN), {QUEUE(B, WAIT_VALUE), SYNC(B), SET(B, X), SET(A, X)}},
    {"a flag",
     SILENT,
     {COPY_PART(A, FLAG, Y, 4), SYNC(A), RUN(A, WAITER, FLAG, X), RUN(B, WAITER, FLAG, Z), SET(B, X)}},
    {"a volatile flag", SILENT, {RUN(B, SPINNER, PAGEABLE, 0), SET(B, X), SET(A, X)}},
    {"a flag for the host", SILENT, {SET(A, X), RUN(A, FILL, PINNED, 0), SET(B, X)}},
    {"a graph of kernels", SURE(UNWRITTEN), {SET(A, X), REPLAY(B, false), SET(B, X)}},
    {"a graph with events", SILENT, {SET(A, X), REPLAY(B, true), SET(B, X)}},
    {"a graph as the producer", SILENT, {REPLAY(A, false), SYNC(A), RUN(A, FILL, X, 0), RUN(B, SUM, X, Z)}},
    {"peers",
     SILENT,
     {SET(A, X), NCCL_CALL(A, ncclSend, Y, 0, 1), NCCL_CALL(B, ncclRecv, 0, Z, 1), SET(B, X)}},
    {"a peer on another GPU that is queued later",
     SILENT,
     {COPY(OTHER_GPU, ELSEWHERE, PINNED), NCCL_CALL(A, ncclRecv, 0, Z, 1),
      NCCL_CALL(OTHER_GPU, ncclSend, ELSEWHERE, 0, 0), SYNC(A), CHANGED(OTHER_GPU, 1)}},
    {"one that comes after the wait",
     SURE(HOST_WROTE),
     {COPY(OTHER_GPU, ELSEWHERE, PINNED), NCCL_CALL(A, ncclRecv, 0, Z, 1), SYNC(A),
      NCCL_CALL(OTHER_GPU, ncclSend, ELSEWHERE, 0, 0), SYNC(A), CHANGED(OTHER_GPU, 1)}},
    {"another process", SILENT, {{.type = EVENT_SHARED, .a = EVENT}, SET(A, X), RECORD(A, EVENT), SET(B, X)}},
    {"another process as the producer",
     SILENT,
     {{.type = EVENT_SHARED}, RUN(A, FILL, X, 0), RUN(B, SUM, X, Z)}},
    {"a gap", SILENT, {SET(A, X), {.type = EVENT_GAP, .a = 1}, SET(B, X)}},
    {"a race after a gap", SURE(OVERWRITTEN), {{.type = EVENT_GAP, .a = 1}, SET(A, X), SET(B, X)}},
    {"a pause", SILENT, {SET(A, X), {.type = EVENT_PAUSED, .a = 1}, {.type = EVENT_PAUSED}, SET(B, X)}},
    {"a call that is not followed", SILENT, {SET(A, X), {.type = EVENT_UNSEEN}, SET(B, X)}},
    {"a stream's end", SURE(UNWRITTEN), {SET(A, X), {.type = EVENT_STREAM_END, A}, SET(B, X)}},
};

static struct model *model;
static unsigned found;

static void apply(enum event_type type, struct event event)
{
    event.header.type = type;
    event.header.time = ++model->now;
    event.tail = event.tail ? event.tail : "";
    model_apply(model, &event);
    for (size_t i = 0; i < model->races.found.count; i++)
        found |= model->races.found.items[i].sure ? 1 << model->races.found.items[i].cause : DOUBTFUL;
}

static uint8_t kind_of(uint32_t stream)
{
    return stream == LEGACY              ? STREAM_LEGACY
           : stream == BLOCKING          ? STREAM_BLOCKING
           : stream == PER_THREAD_STREAM ? STREAM_PER_THREAD
                                         : STREAM_NON_BLOCKING;
}

static void queue(const struct step *step)
{
    const struct stream *stream = streams_find(&model->streams, step->stream);
    uint64_t words[] = {step->a, step->b, SIZE / sizeof(float)};
    size_t count = step->kernel ? 3 : step->kind == WORK_COPY ? 2 : step->kind == WORK_MEMSET;
    apply(EVENT_WORK, (struct event){.header.tail_size = count * sizeof *words,
                                     .work = {.position = stream ? stream->submitted + 1 : 1,
                                              .object = step->kernel ? step->kernel : step->a,
                                              .size = step->size,
                                              .stream = step->stream,
                                              .context = 1,
                                              .device = (int16_t)(step->stream == OTHER_GPU),
                                              .kind = step->kind,
                                              .flags = step->flags,
                                              .stream_kind = kind_of(step->stream)},
                                     .tail = (const char *)words});
}

static void take(struct step step)
{
    struct event event = {.number.value = (int64_t)step.a};
    switch (step.type) {
    case EVENT_WORK:
        queue(&step);
        return;
    case EVENT_RECORDED:
    case EVENT_SYNCED:
    case EVENT_QUERIED:
    case EVENT_STREAM_END:
        event.order =
            (struct order_event){.object = step.a,
                                 .began = step.type == EVENT_SYNCED ? model->now : 0,
                                 .stream = step.stream,
                                 .context = step.type == EVENT_RECORDED || (!step.stream && !step.a),
                                 .stream_kind = kind_of(step.stream)};
        break;
    case EVENT_ALLOCATION:
    case EVENT_FREE:
        event.memory = (struct memory_event){step.a,
                                             step.size,
                                             .kind = step.kind,
                                             .stream = step.stream,
                                             .device = (int16_t)(step.a == ELSEWHERE),
                                             .stream_kind = kind_of(step.stream)};
        break;
    case EVENT_TENSOR:
        event.tensor =
            (struct tensor_event){.address = step.a, .size = (int64_t)step.size, .allocated = 4 * SIZE};
        break;
    case EVENT_SOURCE_CHANGED:
        event.source = (struct source_event){step.a, step.b, step.stream};
        break;
    case EVENT_INSTANTIATED:
        event.graph = (struct graph_event){GRAPH, .read = true, .signals = step.flags};
        break;
    case EVENT_PROGRESS:
        event.progress = (struct progress_event){1, 0, step.stream};
        break;
    case EVENT_NCCL_ENTER:
    case EVENT_NCCL_LEAVE:
        event.header.call = step.kind;
        event.nccl = (struct nccl_event){.from = step.a,
                                         .to = step.b,
                                         .count = step.size,
                                         .communicator = 1,
                                         .stream = step.stream,
                                         .rank = (int32_t)step.flags,
                                         .datatype = 7};
        break;
    default:
        break;
    }
    apply(step.type, event);
}

static void begin(void)
{
    static const uint64_t blocks[][3] = {
        {X, SIZE, MEMORY_DEVICE},      {Y, SIZE, MEMORY_DEVICE},          {Z, SIZE, MEMORY_DEVICE},
        {FLAG, 4, MEMORY_DEVICE},      {PINNED, SIZE, MEMORY_PINNED},     {MANAGED, SIZE, MEMORY_MANAGED},
        {HOST_FLAG, 4, MEMORY_PINNED}, {MANAGED_FLAG, 4, MEMORY_MANAGED}, {ELSEWHERE, SIZE, MEMORY_DEVICE}};
    model = model_new(0, false);
    found = 0;
    model_add_stack(model, CACHE_STACK, NULL, 0, "");
    struct stack *stack = (struct stack *)model_stack(model, CACHE_STACK);
    stack->pool_known = true;
    stack->pool = "PyTorch";
    apply(EVENT_ALLOCATION,
          (struct event){.header.stack = CACHE_STACK, .memory = {TENSOR, .size = 4 * SIZE}});
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        take((struct step){.type = EVENT_ALLOCATION, 0, blocks[i][2], blocks[i][0], .size = blocks[i][1]});
    for (uint64_t id = 1; id < KERNELS; id++) {
        struct kernel_event kernel = {id, .parameter_count = 3, .parameters = {{0, 8}, {8, 8}, {16, 4}}};
        if (id == FILL || id >= SPAN)
            kernel.parameter_count = id == SPINNER ? 1 : 2;
        if (id >= PACKED)
            kernel = (struct kernel_event){id, .parameter_count = 1, .parameters = {{0, 16}}};
        apply(EVENT_KERNEL, (struct event){.kernel = kernel, .tail = kernel_names[id]});
    }
    apply(EVENT_NCCL_COMMUNICATOR, (struct event){.nccl = {.id = 1, .communicator = 1, .size = 2}});
}

static void play(const struct step *steps)
{
    for (size_t i = 0; i < STEP_LIMIT && steps[i].type; i++)
        take(steps[i]);
}

#define PLAY(...) play((struct step[STEP_LIMIT]){__VA_ARGS__})

static void each_scene_has_its_verdict(void **state)
{
    (void)state;
    size_t wrong = 0;
    for (const struct scene *scene = scenes; scene < scenes + sizeof scenes / sizeof *scenes; scene++) {
        begin();
        play(scene->steps);
        if (found != scene->expected)
            print_error("%s: %#x, not %#x\n", scene->name, found, scene->expected);
        wrong += found != scene->expected;
        model_free(model);
    }
    assert_int_equal(wrong, 0);
}

static void a_pair_that_may_be_reads_know_each_other(void **state)
{
    (void)state;
    begin();
    PLAY(WRITTEN(X), RUN(A, SUM, X, Z), RUN(C, SUM, X, Y), RUN(B, FILL, X, 0));
    const struct party *reader = streams_find(&model->streams, A)->queue->party;
    assert_string_equal(reader->rival->kernel->name->brief, "fill");
    assert_int_equal(reader->rival_at, 0);
    assert_null(streams_find(&model->streams, B)->queue->party->rival);
    assert_int_equal(found, SILENT);
    model_free(model);
}

/* They fork from one stream and join it again, and the host never waits. */
static void a_race_is_found_among_a_thousand_streams(void **state)
{
    (void)state;
    begin();
    for (int round = 0; round < 3; round++) {
        PLAY(SET(A, X), RECORD(A, EVENT));
        for (uint32_t stream = 100; stream < 1100; stream++)
            PLAY(WAIT(stream, EVENT), RUN(stream, SUM, X, 0));
        for (uint32_t stream = 100; stream < 1100 - (round == 2); stream++)
            PLAY(AFTER(A, stream));
    }
    assert_int_equal(found, SILENT);
    PLAY(SET(A, X));
    assert_int_equal(found, SURE(OVERWRITTEN));
    model_free(model);
}

static void streams_without_end_take_bounded_memory(void **state)
{
    (void)state;
    begin();
    for (uint32_t stream = 100; stream < 100 + 3 * LANE_LIMIT; stream++) {
        PLAY(AFTER(stream, A), RECORD(stream, EVENT), WAIT(A, EVENT), SET(A, X));
        if (stream < 100 + LANE_LIMIT) {
            take((struct step){.type = EVENT_STREAM_END, stream});
            assert_in_range(model->races.order.width, 1, 100);
        }
        assert_in_range(model->races.order.clock_ticks, 0, (1 << 22) + 2 * LANE_LIMIT);
    }
    assert_int_equal(found, SILENT);
    model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_scene_has_its_verdict),
        cmocka_unit_test(a_pair_that_may_be_reads_know_each_other),
        cmocka_unit_test(a_race_is_found_among_a_thousand_streams),
        cmocka_unit_test(streams_without_end_take_bounded_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
