// Most threads wait at __syncthreads() while the rest spin on a flag that is set only after it.
#include "demo.h"

__global__ void scale(float *values, float factor)
{
    values[threadIdx.x] *= factor;
}

__global__ void exchange(float *values, nanoseconds patience, bool publish_first)
{
    __shared__ volatile int ready;
    bool producer = threadIdx.x == blockDim.x - 1, consumer = threadIdx.x < 64;
    if (producer)
        ready = publish_first;
    __syncthreads();

    nanoseconds deadline = device_clock() + patience;
    while (consumer && !ready && device_clock() < deadline) // device: loop
        continue;
    __syncthreads(); // device: barrier
    if (producer)
        ready = 1;
    values[threadIdx.x] += 1;
}

int main(int argc, char **argv)
{
    bool fixed = has_argument(argc, argv, "fixed");
    nanoseconds patience = hang_duration(argc, argv);
    float *values;
    CHECK(cudaMalloc(&values, 256 * sizeof *values));
    CHECK(cudaMemset(values, 0, 256 * sizeof *values));

    for (int i = 0; i < 5; i++)
        scale<<<1, 256>>>(values, 2);
    exchange<<<1, 256>>>(values, patience, fixed); // guilty
    for (int i = 0; i < 5; i++)
        scale<<<1, 256>>>(values, 0.5f);

    CHECK(cudaDeviceSynchronize()); // waits
    CHECK(cudaFree(values));
    puts("done");
}
