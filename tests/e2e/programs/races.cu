// Races between streams. With `fixed`, each has the order that it lacked. `ordered` has only correct idioms.
#include "cases.h"
#include "kernels.h"

#include <atomic>
#include <sys/mman.h>
#include <thread>

const int COUNT = 1024;
const size_t BYTES = COUNT * sizeof(float);

__global__ void produce(float *values, int offset)
{
    values[offset + threadIdx.x] = 1;
}

__global__ void consume(const float *values, float *sums)
{
    sums[threadIdx.x] = values[threadIdx.x];
}

__global__ void look_up(const float *keys, float *sums)
{
    *(float *)((char *)sums + 2 - (int)keys[0]) = 0;
}

__global__ void fill_all(float **table)
{
    table[0][threadIdx.x] = 1;
}

__global__ void fill_range(float *first, float *last, int value)
{
    if (first + threadIdx.x < last)
        first[threadIdx.x] = value;
}

__global__ void raise_flag(int *flag)
{
    __threadfence_system();
    *flag = 1;
}

__global__ void add_up(float *values, float *sums)
{
    sums[threadIdx.x] += values[threadIdx.x];
}

static cudaStream_t one, other;
static cudaEvent_t event;

static float *block()
{
    float *memory;
    CHECK(cudaMalloc(&memory, BYTES)); // allocated
    return memory;
}

static float *pinned()
{
    float *memory;
    CHECK(cudaMallocHost(&memory, BYTES)); // pinned
    return (float *)memset(memory, 0, BYTES);
}

static void order(cudaStream_t first, cudaStream_t second)
{
    CHECK(cudaEventRecord(event, first));
    CHECK(cudaStreamWaitEvent(second, event));
}

static void order_if_fixed(cudaStream_t first, cudaStream_t second)
{
    if (has("fixed"))
        order(first, second);
}

// The pause lets the producer finish first: the run goes right.
static void no_wait()
{
    for (int round = 0; round < 3; round++) {
        float *values = block(), *sums = block();
        produce<<<1, 32, 0, one>>>(values, 0); // produces
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        order_if_fixed(one, other);
        consume<<<1, 32, 0, other>>>(values, sums); // consumes
    }
}

static void early_refill()
{
    float *values = block(), *sums = block(), *host = pinned();
    for (int round = 0; round < 3; round++) {
        order_if_fixed(other, one);
        CHECK(cudaMemcpyAsync(values, host, BYTES, cudaMemcpyHostToDevice, one)); // refills
        order(one, other);
        consume<<<1, 32, 0, other>>>(values, sums); // reads the batch
    }
}

static void early_free()
{
    float *values, *sums = block();
    CHECK(cudaMallocAsync(&values, BYTES, cudaStreamLegacy)); // allocated in order
    order(cudaStreamLegacy, other);
    consume<<<1, 32, 0, other>>>(values, sums);                            // uses it last
    CHECK(cudaFreeAsync(values, has("fixed") ? other : cudaStreamLegacy)); // frees
}

static void early_use()
{
    float *values;
    CHECK(cudaMallocAsync(&values, BYTES, one)); // allocates elsewhere
    order_if_fixed(one, other);
    produce<<<1, 32, 0, other>>>(values, 0); // uses it first
}

static void staging()
{
    float *values = block(), *host = pinned();
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < COUNT; i++)
            host[i] = round;
        CHECK(cudaMemcpyAsync(values, host, BYTES, cudaMemcpyHostToDevice, one)); // stages
        CHECK(cudaEventRecord(event, one));
        while (has("fixed") && cudaEventQuery(event) == cudaErrorNotReady)
            continue;
    }
}

static void settle()
{
    CHECK(cudaDeviceSynchronize());
}

static int all_races()
{
    for (auto race : {no_wait, early_refill, early_free, early_use, staging}) {
        race();
        settle();
    }
    return 0;
}

static void hand_over(cudaStream_t first, cudaStream_t second, void (*between)())
{
    float *values = block(), *sums = block();
    produce<<<1, 32, 0, first>>>(values, 0);
    between();
    consume<<<1, 32, 0, second>>>(values, sums);
    settle();
}

static void poll_the_stream()
{
    while (cudaStreamQuery(one) == cudaErrorNotReady)
        continue;
}

static void await_a_callback()
{
    std::atomic<bool> called{false};
    CHECK(cudaLaunchHostFunc(
        one, [](void *flag) { *(std::atomic<bool> *)flag = true; }, &called));
    while (!called)
        std::this_thread::yield();
}

static void chunks_and_back()
{
    float *values = block(), *host = pinned();
    for (int half = 0; half < 2; half++) {
        cudaStream_t stream = half ? other : one;
        int at = half * COUNT / 2;
        CHECK(cudaMemcpyAsync(values + at, host + at, BYTES / 2, cudaMemcpyHostToDevice, stream));
        produce<<<1, 32, 0, stream>>>(values, at);
        CHECK(cudaMemsetAsync(values + at, 1, BYTES / 2, stream));
        CHECK(cudaMemcpyAsync(host + at, values + at, BYTES / 2, cudaMemcpyDeviceToHost, stream));
    }
    settle();
}

static void allocate_and_poll()
{
    for (int round = 0; round < 3; round++) {
        float *values;
        CHECK(cudaMallocAsync(&values, BYTES, one));
        poll_the_stream();
        produce<<<1, 32, 0, other>>>(values, 0);
        CHECK(cudaFreeAsync(values, other));
    }
    settle();
}

static int ordered()
{
    hand_over(one, other, poll_the_stream);
    hand_over(one, other, await_a_callback);
    hand_over(one, other, [] { std::thread([] { CHECK(cudaStreamSynchronize(one)); }).join(); });
    hand_over(create_blocking_stream(), cudaStreamLegacy, [] {});
    hand_over(cudaStreamLegacy, cudaStreamPerThread, [] {});
    hand_over(create_blocking_stream(), other, [] { CHECK(cudaStreamSynchronize(cudaStreamLegacy)); });
    hand_over(one, other, [] { CHECK(cudaFree(block())); });
    chunks_and_back();
    allocate_and_poll();

    float *values = block(), *sums = block(), *host = pinned();
    CHECK(cudaMemcpy(values, host, BYTES, cudaMemcpyHostToDevice));
    consume<<<1, 32, 0, one>>>(values, sums);
    CHECK(cudaMemcpyAsync(values, host, BYTES, cudaMemcpyHostToDevice, one));
    CHECK(cudaFreeHost(host));
    settle();
    CHECK(cudaMemcpyAsync(values, pinned(), BYTES, cudaMemcpyHostToDevice, one));
    CHECK(cudaDeviceReset());
    settle();
    return 0;
}

static void poll_the_time(cudaStream_t starts, cudaStream_t ends)
{
    cudaEvent_t start, end;
    float elapsed;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&end));
    CHECK(cudaEventRecord(start, starts));
    CHECK(cudaEventRecord(end, ends));
    while (cudaEventElapsedTime(&elapsed, start, end) == cudaErrorNotReady)
        continue;
}

static void launch_a_flag()
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    int *flag = (int *)pinned();
    CHECK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    raise_flag<<<1, 1, 0, one>>>(flag);
    CHECK(cudaStreamEndCapture(one, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK(cudaGraphLaunch(executable, one));
}

static int look_alikes()
{
    hand_over(one, other, [] { poll_the_time(one, other); });
    hand_over(one, other, [] { poll_the_time(other, one); });
    hand_over(one, other, launch_a_flag);

    float *values = block(), *next = block(), *sums = block(), *host = pinned();
    fill_range<<<1, 32, 0, one>>>(values, values + COUNT, 7);
    CHECK(cudaMemcpyAsync(next, host, BYTES, cudaMemcpyHostToDevice, other));
    settle();

    float *grid = block();
    produce<<<64, 8, 0, one>>>(grid, 8);
    add_up<<<1, 8, 0, other>>>(grid, sums);
    settle();

    float *filled = block(), **table = (float **)block();
    CHECK(cudaMemcpy(table, &filled, sizeof filled, cudaMemcpyHostToDevice));
    fill_all<<<1, 32>>>(table);
    settle();
    add_up<<<1, 32, 0, one>>>(filled, sums);
    consume<<<1, 32, 0, other>>>(filled, next);
    settle();

    float *locked;
    size_t page = 1 << 16;
    CHECK(cudaMallocHost(&locked, 4 * page));
    locked = (float *)(((uintptr_t)locked + page) / page * page);
    CHECK(cudaMemcpyAsync(values, locked, BYTES, cudaMemcpyHostToDevice, one));
    CHECK(cudaEventRecord(event, one));
    CHECK(cudaEventSynchronize(event));
    int refused = mprotect(locked, page, PROT_NONE);
    settle();
    return refused;
}

static int rivals()
{
    float *keys = block(), *sums = block();
    load(look_up);
    CHECK(cudaMemset(keys, 0, BYTES));
    settle();
    spin<<<1, 1, 0, one>>>(200 * MILLISECOND);
    look_up<<<1, 1, 0, one>>>(keys, sums);
    produce<<<1, 1, 0, other>>>(keys, 1); // may write the keys
    return cudaDeviceSynchronize() == cudaSuccess;
}

int main(int argc, char **argv)
{
    test_case chosen = choose_case(
        argc, argv,
        {{"all", all_races}, {"ordered", ordered}, {"look_alikes", look_alikes}, {"rivals", rivals}});
    load_common_kernels();
    load(produce);
    load(consume);
    one = create_stream();
    other = create_stream();
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return chosen.run();
}
