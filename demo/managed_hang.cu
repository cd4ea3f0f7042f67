// cudaMallocManaged never returns. No program can cause that on demand, so this runs only on the simulator.
#include "demo.h"

static float *allocate_field(size_t cells)
{
    float *field;
    CHECK(cudaMallocManaged(&field, cells * sizeof *field)); // guilty
    return field;
}

int main(int argc, char **argv)
{
    float *weights;
    CHECK(cudaMallocManaged(&weights, 4096));
    float *field = allocate_field(has_argument(argc, argv, "fixed") ? 1 << 10 : 1 << 28);
    field[0] = weights[0] = 1;
    CHECK(cudaFree(field));
    CHECK(cudaFree(weights));
    puts("done");
}
