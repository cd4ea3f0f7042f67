// A plug-in that is unloaded, with its copy of the runtime, while its kernel is still running.
#include "kernels.h"

extern "C" void launch_and_leave()
{
    void *block;
    CHECK(cudaMalloc(&block, 6000)); // leaks
    spin<<<1, 1>>>(20 * MILLISECOND);
    CHECK(cudaGetLastError());
}
