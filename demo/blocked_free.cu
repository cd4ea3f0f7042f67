// cudaFree waits for every running kernel, so it blocks behind one that polls a flag which nobody set.
#include "demo.h"

__global__ void poll_flag(const volatile int *flag, nanoseconds patience)
{
    nanoseconds deadline = device_clock() + patience;
    while (!*flag && device_clock() < deadline) // device: loop
        continue;
}

int main(int argc, char **argv)
{
    int *flag, *scratch;
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMalloc(&flag, sizeof *flag));
    CHECK(cudaMalloc(&scratch, 1 << 20));
    CHECK(cudaMemsetAsync(flag, has_argument(argc, argv, "fixed"), sizeof *flag, stream));

    poll_flag<<<1, 1, 0, stream>>>(flag, hang_duration(argc, argv)); // guilty
    CHECK(cudaFree(scratch));                                        // waits

    CHECK(cudaFree(flag));
    CHECK(cudaStreamDestroy(stream));
    puts("done");
}
