// Correct programs that can look like a hang, one for each argument. A number sets how many seconds they
// take.
#include "kernels.h"

#include <thread>
#include <unistd.h>

static int *values;

// The sync waits for a long time, but some kernel finishes every 20 ms.
static void draining(nanoseconds duration)
{
    for (nanoseconds queued = 0; queued < duration; queued += 20 * MILLISECOND)
        spin<<<1, 1>>>(20 * MILLISECOND);
    announce("queued");
    CHECK(cudaDeviceSynchronize());
}

__global__ void reverse_first(int *values, unsigned count)
{
    __shared__ int copy[256];
    if (threadIdx.x >= count)
        return;
    copy[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = copy[count - 1 - threadIdx.x];
}

// Device threads return before a barrier, and host threads end with work still queued.
static void early_return(nanoseconds duration)
{
    reverse_first<<<1, 256>>>(values, 100);
    for (int i = 0; i < 4; i++)
        std::thread([] { spin<<<1, 1, 0, cudaStreamPerThread>>>(10 * MILLISECOND); }).join();
    usleep(duration / 1000);
}

// Always inside a short wait, for a test to stop and continue. It counts steps, so a stop does not shorten
// it.
static void steady(nanoseconds duration)
{
    announce("running");
    for (nanoseconds done = 0; done < duration; done += 20 * MILLISECOND) {
        spin<<<1, 1>>>(20 * MILLISECOND);
        CHECK(cudaDeviceSynchronize());
    }
}

// A slow capture over two streams, while a third has work outstanding for a poller to ask about.
static void capture(nanoseconds duration)
{
    cudaStream_t origin, branch = create_stream(), other = create_stream();
    cudaEvent_t forked, joined;
    CHECK(cudaStreamCreate(&origin));
    CHECK(cudaEventCreate(&forked));
    CHECK(cudaEventCreate(&joined));
    for (int i = 0; i < 10; i++)
        spin<<<1, 1, 0, other>>>(20 * MILLISECOND);

    CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    increment<<<1, 32, 0, origin>>>(values);
    CHECK(cudaEventRecord(forked, origin));
    CHECK(cudaStreamWaitEvent(branch, forked));
    increment<<<1, 32, 0, branch>>>(values + 32);
    usleep(duration / 1000);
    CHECK(cudaEventRecord(joined, branch));
    CHECK(cudaStreamWaitEvent(origin, joined));
    increment<<<1, 32, 0, origin>>>(values);
    cudaGraph_t graph;
    CHECK(cudaStreamEndCapture(origin, &graph));

    size_t nodes;
    cudaGraphExec_t replay;
    CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    printf("nodes %zu\n", nodes);
    CHECK(cudaGraphInstantiate(&replay, graph, 0));
    for (int i = 0; i < 3; i++)
        CHECK(cudaGraphLaunch(replay, origin));
    CHECK(cudaStreamSynchronize(origin));
    CHECK(cudaGraphExecDestroy(replay));
    CHECK(cudaGraphDestroy(graph));
}

// Sets its own flag and waits for the other's, so both kernels must run at once.
__global__ void meet(volatile int *own, const volatile int *other, int *missed)
{
    nanoseconds deadline = device_clock() + 3000 * MILLISECOND;
    *own = 1;
    __threadfence();
    while (!*other && device_clock() < deadline)
        continue;
    if (!*other)
        *missed = 1;
}

// Two streams wait on each other, inside kernels and then through events.
static void mutual_wait(nanoseconds)
{
    cudaStream_t streams[2] = {create_stream(), create_stream()};
    load(meet);
    meet<<<1, 1, 0, streams[0]>>>(values, values + 1, values + 2);
    meet<<<1, 1, 0, streams[1]>>>(values + 1, values, values + 2);
    cudaEvent_t turn;
    CHECK(cudaEventCreateWithFlags(&turn, cudaEventDisableTiming));
    for (int i = 0; i < 40; i++) {
        spin<<<1, 1, 0, streams[i % 2]>>>(10 * MILLISECOND);
        CHECK(cudaEventRecord(turn, streams[i % 2]));
        CHECK(cudaStreamWaitEvent(streams[1 - i % 2], turn));
    }
    int missed;
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(&missed, values + 2, sizeof missed, cudaMemcpyDeviceToHost));
    printf("missed %d\n", missed);
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(nanoseconds);
    } cases[] = {{"draining", draining},
                 {"early_return", early_return},
                 {"steady", steady},
                 {"capture", capture},
                 {"mutual_wait", mutual_wait}};

    for (const auto &chosen : cases) {
        if (!has_argument(argc, argv, chosen.name))
            continue;
        load_common_kernels();
        CHECK(cudaMalloc(&values, 256 * sizeof *values));
        CHECK(cudaMemset(values, 0, 256 * sizeof *values));
        CHECK(cudaDeviceSynchronize());
        chosen.run(hang_duration(argc, argv, 1.5));
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaGetLastError());
        CHECK(cudaFree(values));
        puts("done");
        return 0;
    }
    fputs("usage: healthy draining|early_return|steady|capture|mutual_wait [SECONDS]\n", stderr);
    return 2;
}
