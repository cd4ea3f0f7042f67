// Two launches break the device's limits. Nothing checks for errors, so the kernels silently never run.
#include "demo.h"

__global__ void mark_rows(int *rows)
{
    rows[blockIdx.y * gridDim.x + blockIdx.x] = 1;
}

__global__ void mark_columns(int *columns)
{
    columns[blockIdx.x * blockDim.x + threadIdx.x] = 1;
}

int main(int argc, char **argv)
{
    bool fixed = has_argument(argc, argv, "fixed");
    const int rows = 70000, columns = 2048;
    int *marks;
    CHECK(cudaMalloc(&marks, rows * sizeof *marks));

    dim3 grid = fixed ? dim3(rows, 1) : dim3(1, rows);
    mark_rows<<<grid, 1>>>(marks); // guilty: grid
    int threads = fixed ? 256 : columns;
    mark_columns<<<columns / threads, threads>>>(marks); // guilty: block

    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(marks));
    puts("done");
}
