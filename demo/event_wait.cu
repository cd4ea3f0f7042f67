// A good kernel waits, through an event, for a kernel on another stream that never takes its lock.
#include "demo.h"

__global__ void produce(int *lock, nanoseconds patience)
{
    nanoseconds deadline = device_clock() + patience;
    while (atomicCAS(lock, 0, 1) != 0 && device_clock() < deadline) // device: loop
        continue;
}

__global__ void consume(int *lock)
{
    *lock = 0;
}

int main(int argc, char **argv)
{
    int *lock;
    cudaStream_t producer, consumer;
    cudaEvent_t produced;
    CHECK(cudaMalloc(&lock, sizeof *lock));
    CHECK(cudaStreamCreateWithFlags(&producer, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&consumer, cudaStreamNonBlocking));
    CHECK(cudaEventCreateWithFlags(&produced, cudaEventDisableTiming));

    // A kernel's first launch loads it, which can wait for running kernels: a different hang from this one.
    consume<<<1, 1, 0, producer>>>(lock);
    CHECK(cudaMemsetAsync(lock, has_argument(argc, argv, "fixed") ? 0 : 0xff, sizeof *lock, producer));

    produce<<<1, 1, 0, producer>>>(lock, hang_duration(argc, argv)); // guilty
    CHECK(cudaEventRecord(produced, producer));
    CHECK(cudaStreamWaitEvent(consumer, produced));
    consume<<<1, 1, 0, consumer>>>(lock); // innocent

    CHECK(cudaStreamSynchronize(consumer)); // waits
    CHECK(cudaFree(lock));
    puts("done");
}
