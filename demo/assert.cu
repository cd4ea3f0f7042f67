// A kernel fails an assert, and the error surfaces many launches later.
#include "demo.h"

#include <cassert>

__global__ void relax(float *values)
{
    values[threadIdx.x] = 0.5f * values[threadIdx.x] + 1;
}

__global__ void clear_bin(float *values, int bin, int bins)
{
    assert(bin < bins); // device: fault
    values[bin] = 0;
}

int main(int argc, char **argv)
{
    int bin = has_argument(argc, argv, "fixed") ? 255 : 256;
    float *values, result;
    CHECK(cudaMalloc(&values, 256 * sizeof *values)); // allocated
    CHECK(cudaMemset(values, 0, 256 * sizeof *values));

    for (int i = 0; i < 300; i++)
        relax<<<1, 256>>>(values);
    clear_bin<<<1, 1>>>(values, bin, 256); // guilty
    for (int i = 0; i < 100; i++)
        relax<<<1, 256>>>(values);

    CHECK(cudaMemcpy(&result, values, sizeof result, cudaMemcpyDeviceToHost)); // noticed
    CHECK(cudaFree(values));
    puts("done");
}
