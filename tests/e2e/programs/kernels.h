// Kernels for the test programs. The harness tells the simulator that `spin` takes as long as its argument.
#pragma once

#include "demo.h"

const nanoseconds MILLISECOND = 1000000;

static __global__ void spin(nanoseconds duration)
{
    nanoseconds deadline = device_clock() + duration;
    while (device_clock() < deadline)
        continue;
}

static __global__ void increment(int *values)
{
    values[threadIdx.x]++;
}

// Loads a kernel now. Left to its first launch, the load could wait for kernels that are running by then.
template <typename Kernel> void load(Kernel kernel)
{
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, kernel));
}

inline void load_common_kernels()
{
    load(spin);
    load(increment);
}

inline cudaStream_t create_stream()
{
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

inline cudaStream_t create_blocking_stream()
{
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    return stream;
}

// Tells a test that it may now send its signal.
inline void announce(const char *message)
{
    puts(message);
    fflush(stdout);
}
