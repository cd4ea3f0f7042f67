// An int index overflows, and the store lands terabytes before its buffer.
#include "demo.h"

__global__ void relax(float *values)
{
    values[threadIdx.x] = 0.5f * values[threadIdx.x] + 1;
}

// The buffer holds one tile of a huge matrix, from element `first` on.
template <typename Index> __device__ void store(float *tile, int row, int width, long long first)
{
    Index element = (Index)row * width + (int)threadIdx.x;
    tile[element - first] = 1; // device: fault
}

__global__ void fill_row(float *tile, int row, int width, long long first, bool wide_index)
{
    if (wide_index)
        store<long long>(tile, row, width, first);
    else
        store<int>(tile, row, width, first);
}

int main(int argc, char **argv)
{
    bool fixed = has_argument(argc, argv, "fixed");
    int row = 1000000, width = 1000000;
    float *values, result;
    CHECK(cudaMalloc(&values, 256 * sizeof *values)); // allocated
    CHECK(cudaMemset(values, 0, 256 * sizeof *values));

    for (int i = 0; i < 300; i++)
        relax<<<1, 256>>>(values);
    fill_row<<<1, 256>>>(values, row, width, (long long)row * width, fixed); // guilty
    for (int i = 0; i < 100; i++)
        relax<<<1, 256>>>(values);

    CHECK(cudaMemcpy(&result, values, sizeof result, cudaMemcpyDeviceToHost)); // noticed
    CHECK(cudaFree(values));
    puts("done");
}
