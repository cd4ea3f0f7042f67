// A mixed load on every GPU, with streams, contexts and threads coming and going. It prints its own tally.
// Usage: host_load THREADS OPERATIONS OWN_CONTEXT_EVERY [OPERATIONS_PER_SECOND]
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "host.h"

// A round is one allocation, one launch and one free.
enum { ROUNDS_PER_THREAD = 100, ROUNDS_PER_STREAM = 16, HELD = 4, KEPT_SIZE = 4096, DEVICE_LIMIT = 16 };

static struct gpu primaries[DEVICE_LIMIT];
static int devices;
static long operations, own_context_every, pace;
static struct timespec began;
static atomic_long threads, rounds, allocations, frees, launches, swept;

static void keep_pace(long round)
{
    if (!pace)
        return;
    long due = began.tv_nsec + (long)(3e9 * (double)round / (double)pace);
    struct timespec until = {began.tv_sec + due / 1000000000, due % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static CUdeviceptr allocate(size_t size)
{
    CUdeviceptr block;
    MUST(cuMemAlloc(&block, size)); // allocates
    allocations++;
    return block;
}

static void release(CUdeviceptr block)
{
    if (block) {
        MUST(cuMemFree(block));
        frees++;
    }
}

// Created streams are destroyed with their work still queued.
static CUstream next_stream(CUstream old, long choice)
{
    CUstream stream = choice % 4 == 0 ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD;
    if (old && old != CU_STREAM_LEGACY && old != CU_STREAM_PER_THREAD)
        MUST(cuStreamDestroy(old));
    if (choice % 4 >= 2)
        MUST(cuStreamCreate(&stream, choice % 2 ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT));
    return stream;
}

static void work(const struct gpu *gpu, long number)
{
    CUdeviceptr held[HELD] = {0};
    CUstream stream = NULL;
    for (long i = 0, round; i < ROUNDS_PER_THREAD && 3 * (round = rounds++) < operations; i++) {
        keep_pace(round);
        if (i % ROUNDS_PER_STREAM == 0)
            stream = next_stream(stream, number + i / ROUNDS_PER_STREAM);
        release(held[i % HELD]);
        held[i % HELD] = allocate(256 << (round % 5));
        LAUNCH(gpu->spin, stream, round % 64 ? 0 : MILLISECOND / 20, held[i % HELD]);
        launches++;
        if (round % 50 == 0)
            MUST(cuStreamSynchronize(stream));
    }
    next_stream(stream, 0);
    for (int i = 0; i < HELD; i++)
        release(held[i]);
}

static void *live_once(void *unused)
{
    long number = threads++;
    int device = (int)(number / 3 % devices);
    struct gpu gpu = primaries[device];
    bool own = number % own_context_every == 0, retains = !own && number % 5 == 0;
    if (own) {
#if CUDA_VERSION >= 13000
        MUST(cuCtxCreate(&gpu.context, NULL, 0, device));
#else
        MUST(cuCtxCreate(&gpu.context, 0, device));
#endif
        load_kernels(&gpu);
    } else {
        if (retains)
            MUST(cuDevicePrimaryCtxRetain(&gpu.context, device));
        MUST(cuCtxSetCurrent(gpu.context));
    }
    work(&gpu, number);
    if (own) {
        LAUNCH(gpu.spin, NULL, MILLISECOND, allocate(KEPT_SIZE));
        launches++;
        swept++;
        MUST(cuCtxDestroy(gpu.context));
    }
    if (retains)
        MUST(cuDevicePrimaryCtxRelease(device));
    return unused;
}

static void *replace_threads(void *unused)
{
    while (3 * rounds < operations) {
        pthread_t thread;
        MUST(pthread_create(&thread, NULL, live_once, NULL));
        MUST(pthread_join(thread, NULL));
    }
    return unused;
}

int main(int count, char **arguments)
{
    pthread_t lanes[256];
    EXPECT(count >= 4);
    size_t width = strtoul(arguments[1], NULL, 10);
    operations = strtol(arguments[2], NULL, 10);
    own_context_every = strtol(arguments[3], NULL, 10);
    pace = count > 4 ? strtol(arguments[4], NULL, 10) : 0;
    MUST(cuInit(0));
    MUST(cuDeviceGetCount(&devices));
    EXPECT(width <= COUNT(lanes) && devices <= DEVICE_LIMIT && own_context_every > 0);
    for (int device = 0; device < devices; device++)
        primaries[device] = open_gpu(device);

    clock_gettime(CLOCK_MONOTONIC, &began);
    for (size_t i = 0; i < width; i++)
        MUST(pthread_create(&lanes[i], NULL, replace_threads, NULL));
    for (size_t i = 0; i < width; i++)
        MUST(pthread_join(lanes[i], NULL));
    printf("{\"threads\": %ld, \"allocations\": %ld, \"frees\": %ld, \"launches\": %ld, \"unfreed_blocks\": "
           "%ld, "
           "\"unfreed_bytes\": %ld}\n",
           threads, allocations, frees, launches, swept, swept * KEPT_SIZE);
}
