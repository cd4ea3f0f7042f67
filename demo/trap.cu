// A kernel traps on bad input, and the error surfaces many launches later.
#include "demo.h"

__global__ void relax(float *values)
{
    values[threadIdx.x] = 0.5f * values[threadIdx.x] + 1;
}

__global__ void normalise(float *values, float total)
{
    if (total == 0)
        asm("trap;"); // device: fault
    values[threadIdx.x] /= total;
}

int main(int argc, char **argv)
{
    float total = has_argument(argc, argv, "fixed") ? 256 : 0;
    float *values, result;
    CHECK(cudaMalloc(&values, 256 * sizeof *values)); // allocated
    CHECK(cudaMemset(values, 0, 256 * sizeof *values));

    for (int i = 0; i < 300; i++)
        relax<<<1, 256>>>(values);
    normalise<<<1, 256>>>(values, total); // guilty
    for (int i = 0; i < 100; i++)
        relax<<<1, 256>>>(values);

    CHECK(cudaMemcpy(&result, values, sizeof result, cudaMemcpyDeviceToHost)); // noticed
    CHECK(cudaFree(values));
    puts("done");
}
