// Work that waits for a long kernel without an event: through the default stream's ordering, or for a value.
#include "kernels.h"

#include <cuda.h>

static int *values;

static void default_stream(nanoseconds duration)
{
    cudaStream_t first = create_blocking_stream(), second = create_blocking_stream();
    spin<<<1, 1, 0, first>>>(duration); // default: guilty
    increment<<<1, 32>>>(values);
    increment<<<1, 32, 0, second>>>(values);
    CHECK(cudaStreamSynchronize(second)); // default: waits
}

static void value(nanoseconds duration)
{
    cudaStream_t writer = create_stream(), reader = create_stream();
    spin<<<1, 1, 0, writer>>>(duration); // value: guilty
    CHECK((cudaError_t)cuStreamWriteValue32(writer, (CUdeviceptr)(values + 64), 1, 0));
    CHECK((cudaError_t)cuStreamWaitValue32(reader, (CUdeviceptr)(values + 64), 1, CU_STREAM_WAIT_VALUE_EQ));
    increment<<<1, 32, 0, reader>>>(values);
    CHECK(cudaStreamSynchronize(reader)); // value: waits
}

// A mark put on the default stream as late as the first sync would make `second` wait for `first`.
static void late_mark(nanoseconds duration)
{
    cudaStream_t first = create_blocking_stream(), second = create_blocking_stream(), other = create_stream();
    increment<<<1, 32>>>(values);
    spin<<<1, 1, 0, first>>>(duration);
    CHECK(cudaStreamSynchronize(other));
    increment<<<1, 32, 0, second>>>(values);
    CHECK(cudaStreamSynchronize(second));
    puts(cudaStreamQuery(first) == cudaErrorNotReady ? "overlapped" : "serialised");
}

// More launches than a stream has room for marks, with the long one at the very end.
static void deep(nanoseconds duration)
{
    cudaStream_t stream = create_stream();
    spin<<<1, 1, 0, stream>>>(200 * MILLISECOND);
    for (int i = 0; i < 5000; i++)
        increment<<<1, 32, 0, stream>>>(values);
    spin<<<1, 1, 0, stream>>>(duration); // deep: guilty
}

int main(int argc, char **argv)
{
    load_common_kernels();
    CHECK(cudaMalloc(&values, 128 * sizeof *values));
    CHECK(cudaMemset(values, 0, 128 * sizeof *values));
    CHECK(cudaDeviceSynchronize());
    auto run = has_argument(argc, argv, "default")     ? default_stream
               : has_argument(argc, argv, "value")     ? value
               : has_argument(argc, argv, "late_mark") ? late_mark
                                                       : deep;
    run(hang_duration(argc, argv, 1.5));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(values));
}
