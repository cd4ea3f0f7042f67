// An illegal address among hundreds of launches. `behind` puts it right after a long innocent kernel,
// `beside` keeps a second stream busy, and `fixed` removes the bug. On the simulator: "kernel scatter
// fault=700".
#include "kernels.h"

__global__ void scatter(int *values, long long offset)
{
    values[offset + threadIdx.x] = 1; // device: fault
}

int main(int argc, char **argv)
{
    long long offset = has_argument(argc, argv, "fixed") ? 0 : 1LL << 40;
    cudaStream_t stream = create_stream(), other = create_stream();
    int *values;
    load_common_kernels();
    load(scatter);
    CHECK(cudaMalloc(&values, 32 * sizeof *values)); // allocated

    if (has_argument(argc, argv, "beside"))
        for (int i = 0; i < 200; i++)
            spin<<<1, 1, 0, other>>>(MILLISECOND); // beside
    for (int i = 0; i < 300; i++)
        increment<<<1, 32, 0, stream>>>(values);
    if (has_argument(argc, argv, "behind"))
        spin<<<1, 1, 0, stream>>>(10 * MILLISECOND); // behind
    scatter<<<1, 32, 0, stream>>>(values, offset);   // guilty
    for (int i = 0; i < 100; i++)
        increment<<<1, 32, 0, stream>>>(values);

    CHECK(cudaDeviceSynchronize()); // noticed
    CHECK(cudaFree(values));
    puts("done");
}
