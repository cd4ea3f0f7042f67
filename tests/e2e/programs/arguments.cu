// Launches whose arguments tell the cause, alone and in graphs. The first argument picks the case, and
// `fixed` removes the bug. Only `touch` uses its pointer, so a stale one elsewhere harms nothing.
#include "kernels.h"

struct View {
    long long secret;
    int *data;
};

const long long SECRET = 0x5ec2e75ec2e7;

__global__ void touch(int *values, long long index, int *other, View, long long)
{
    values[index] = other != nullptr;
}

__global__ void widen(int *, char *bytes)
{
    *(int *)bytes = 1;
}

__global__ void ignore(int, int *)
{
}
__global__ void ignore_view(View)
{
}
__global__ void ignore_number(size_t)
{
}
__global__ void hold(nanoseconds duration, int *)
{
    for (nanoseconds deadline = device_clock() + duration; device_clock() < deadline;)
        continue;
}

static bool fixed;
static int *kept, *doomed;
static cudaStream_t stream;

static void release()
{
    if (!fixed)
        CHECK(cudaFree(doomed)); // freed
}

static void fault(int *other)
{
    touch<<<1, 1, 0, stream>>>(kept + 16, fixed ? 0 : 1LL << 38, other, View{SECRET, kept}, SECRET); // fault
}

static void replay(const char *how)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    size_t nodes;
    nanoseconds duration = !strcmp(how, "graph-stall") && !fixed ? 1500 * MILLISECOND : 0;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal)); // captured
    increment<<<1, 32, 0, stream>>>(kept);                              // first node
    if (!strcmp(how, "graph-fault"))
        fault(nullptr);
    else
        hold<<<1, 1, 0, stream>>>(duration, kept); // held
    ignore<<<1, 1, 0, stream>>>(0, doomed);        // last node
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    printf("%zu nodes\n", nodes);
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));
    release();
    CHECK(cudaGraphLaunch(executable, stream)); // replayed
}

int main(int argc, char **argv)
{
    const char *name = argv[1];
    fixed = has_argument(argc, argv, "fixed");
    stream = create_stream();
    load(increment), load(touch), load(widen), load(ignore), load(hold);
    CHECK(cudaMalloc(&kept, 1 << 20));   // kept
    CHECK(cudaMalloc(&doomed, 4 << 20)); // doomed

    if (!strcmp(name, "null")) {
        fault(nullptr);
    } else if (!strcmp(name, "large") || !strcmp(name, "elsewhere")) {
        int *other;
        CHECK(cudaSetDevice(!strcmp(name, "elsewhere")));
        CHECK(cudaMalloc(&other, !strcmp(name, "large") ? 3ULL << 30 : 4096)); // other
        CHECK(cudaSetDevice(0));
        fault(other);
    } else if (!strcmp(name, "misaligned")) {
        widen<<<1, 1, 0, stream>>>(kept, (char *)kept + (fixed ? 4 : 2));
    } else if (!strcmp(name, "stale")) {
        release();
        for (int i = 0; i < 3; i++)
            ignore<<<1, 1, 0, stream>>>(0, doomed + 2); // stale
    } else if (!strcmp(name, "leftovers")) {
        release();
        ignore_view<<<1, 1, 0, stream>>>(View{0, doomed});
        ignore_number<<<1, 1, 0, stream>>>((size_t)doomed);
        ignore<<<1, 1, 0, stream>>>(0, kept + (1 << 18));
    } else if (!strcmp(name, "reused")) {
        release();
        CHECK(cudaMalloc(&doomed, 4 << 20));
        ignore<<<1, 1, 0, stream>>>(0, doomed);
    } else if (!strcmp(name, "stream-ordered")) {
        for (int i = 0; i < 3; i++) {
            CHECK(cudaMallocAsync(&doomed, 4096, stream));
            hold<<<1, 1, 0, stream>>>(MILLISECOND, doomed);
            CHECK(cudaFreeAsync(doomed, stream));
        }
    } else if (!strcmp(name, "stall")) {
        hold<<<1, 1, 0, stream>>>(fixed ? 0 : 1500 * MILLISECOND, kept + 1);
    } else {
        replay(name);
    }
    CHECK(cudaDeviceSynchronize());
    puts("done");
}
