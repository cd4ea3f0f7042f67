// Kernels that fault or stall at a known line, in one known thread. The first argument picks the case,
// `graph` replays it from a captured graph, and `fixed` removes the bug.
#include "kernels.h"

#include <cassert>

const dim3 GRID(8), BLOCK(64);

__device__ bool chosen()
{
    return blockIdx.x == 3 && threadIdx.x == 37;
}

// A thread that has ended leaves only its line in the dump.
__device__ void stay()
{
    for (nanoseconds deadline = device_clock() + 2 * MILLISECOND; device_clock() < deadline;)
        continue;
}

__device__ __forceinline__ void store(volatile int *values, long long index)
{
    values[index] = 1; // device: store
}

__global__ void scatter(int *values, long long far)
{
    store(values, chosen() ? far : threadIdx.x); // device: scatter
    stay();
}

__global__ void brief(int *values, long long far)
{
    values[chosen() ? far : threadIdx.x] = 1; // device: brief
}

__global__ void widen(char *bytes)
{
    *(volatile int *)(chosen() ? bytes : bytes - (size_t)bytes % 4) = 1; // device: widen
    stay();
}

__global__ void give_up(int *values, bool really)
{
    if (really && chosen())
        asm("trap;"); // device: trap
    values[threadIdx.x] = 2;
}

__global__ void insist(int *values, bool wrong)
{
    assert(!(wrong && chosen())); // device: assert
    values[threadIdx.x] = 2;
}

__global__ void exchange(volatile int *flags, nanoseconds patience)
{
    nanoseconds deadline = device_clock() + patience;
    if (threadIdx.x >= 192)
        while (flags[0] == 0 && device_clock() < deadline) // device: loop
            continue;
    flags[1] = 1;
    __syncthreads(); // device: barrier
    flags[0] = 1;
}

static void launch(const char *name, int *values, bool bug, cudaStream_t stream)
{
    long long far = bug ? 1LL << 38 : 0;
    if (!strcmp(name, "illegal"))
        scatter<<<GRID, BLOCK, 0, stream>>>(values, far); // illegal
    if (!strcmp(name, "overrun"))
        scatter<<<GRID, BLOCK, 0, stream>>>(values, bug ? (1 << 20) / sizeof *values : 0); // overrun
    if (!strcmp(name, "brief"))
        brief<<<GRID, BLOCK, 0, stream>>>(values, far); // brief
    if (!strcmp(name, "misaligned"))
        widen<<<GRID, BLOCK, 0, stream>>>((char *)values + (bug ? 2 : 4)); // misaligned
    if (!strcmp(name, "trap"))
        give_up<<<GRID, BLOCK, 0, stream>>>(values, bug); // trap
    if (!strcmp(name, "assert"))
        insist<<<GRID, BLOCK, 0, stream>>>(values, bug); // assert
    if (!strcmp(name, "barrier"))
        exchange<<<1, 256, 0, stream>>>(values + 1024, bug ? 5000 * MILLISECOND : 0); // barrier
    if (!strcmp(name, "full"))
        exchange<<<264, 1024, 0, stream>>>(values + 1024, 5000 * MILLISECOND); // full
}

int main(int argc, char **argv)
{
    bool graph = has_argument(argc, argv, "graph");
    cudaStream_t stream = create_stream();
    int *values;
    load_common_kernels();
    load(scatter), load(brief), load(widen), load(give_up), load(insist), load(exchange);
    CHECK(cudaMalloc(&values, 1 << 20)); // allocated
    CHECK(cudaMemsetAsync(values, 0, 1 << 20, stream));
    if (has_argument(argc, argv, "child") && system("env") != 0)
        return 1;
    if (has_argument(argc, argv, "twice")) {
        spin<<<1, 1, 0, stream>>>(100 * MILLISECOND);
        scatter<<<GRID, BLOCK, 0, create_stream()>>>(values, 0); // innocent
    }
    if (has_argument(argc, argv, "beside"))
        spin<<<4, 512, 0, create_stream()>>>(4000 * MILLISECOND);

    if (graph)
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal)); // captured
    increment<<<1, 32, 0, stream>>>(values);
    launch(argv[1], values, !has_argument(argc, argv, "fixed"), stream);
    for (int i = 0; i < (has_argument(argc, argv, "last") ? 0 : 5); i++)
        increment<<<1, 32, 0, stream>>>(values);
    if (graph) {
        cudaGraph_t captured;
        cudaGraphExec_t replay;
        CHECK(cudaStreamEndCapture(stream, &captured));
        CHECK(cudaGraphInstantiate(&replay, captured));
        CHECK(cudaGraphLaunch(replay, stream)); // replayed
    }
    CHECK(cudaDeviceSynchronize());
    announce("done");
}
