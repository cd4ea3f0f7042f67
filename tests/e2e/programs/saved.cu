// Launches to save and replay. The first argument picks the case. `graph` replays it among other kernels,
// `managed` puts the picks in managed memory, and `fixed` removes the bug.
#include "gpushim.h"
#include "kernels.h"

const int COUNT = 1024, FAR = 1 << 30;

struct Table {
    int count;
    const int *picks;
    float **rows;
};

struct Wide {
    char padding[3000];
    float *values;
    long index;
};

__device__ int stride, *linked;

__global__ void set_stride(int value)
{
    stride = value;
    linked = &stride;
}

// The fault needs a struct's pointers, a stored pointer and a variable.
__global__ void gather(Table table, float scale)
{
    float *row = table.rows[1];
    row[(long)table.picks[threadIdx.x] * stride] = scale; // device: gather
}

__global__ void wide(Wide all)
{
    all.values[all.index] = 1; // device: wide
}

__global__ void follow_variable(float *values)
{
    values[(long)*linked * FAR] = 1;
}

// Its index comes from a block that it is not given, earlier in the same page.
__global__ void read_behind(const int *start, long distance, float *values)
{
    values[start[distance] * 64L] = 1;
}

// It wipes the index that it has used.
__global__ void consume(volatile int *picks, float *values)
{
    long index = picks[37];
    picks[37] = 0;
    __threadfence_system();
    values[index * 64] = 1;
}

__global__ void await(nanoseconds patience, volatile int *picks)
{
    for (nanoseconds deadline = device_clock() + patience; picks[37] && device_clock() < deadline;)
        continue;
}

static void launch(const char *name, Table table, float *values, bool bug, cudaStream_t stream)
{
    cudaLaunchAttribute priority = {};
    priority.id = cudaLaunchAttributePriority;
    cudaLaunchConfig_t config = {1, 1, 0, stream, &priority, 1};
    if (!strcmp(name, "struct"))
        gather<<<1, 64, 0, stream>>>(table, 2.5f); // struct
    if (!strcmp(name, "wide"))
        CHECK(cudaLaunchKernelEx(&config, wide, Wide{{}, values, bug ? 64L * FAR : 0}));
    if (!strcmp(name, "follow_variable"))
        follow_variable<<<1, 1, 0, stream>>>(values);
    if (!strcmp(name, "read_behind"))
        read_behind<<<1, 1, 0, stream>>>((int *)table.rows, table.picks + 37 - (int *)table.rows, values);
    if (!strcmp(name, "consume"))
        consume<<<1, 1, 0, stream>>>((int *)table.picks, values);
    if (!strcmp(name, "stall"))
        await<<<1, 1, 0, stream>>>(bug ? 3000 * MILLISECOND : 0, (int *)table.picks); // stall
}

int main(int argc, char **argv)
{
    bool graph = has_argument(argc, argv, "graph"), bug = !has_argument(argc, argv, "fixed");
    cudaStream_t stream = create_stream();
    int *picks, *unrelated, host_picks[COUNT] = {};
    float *values, **rows;
    load_common_kernels();
    load(gather), load(wide), load(consume), load(await);
    if (has_argument(argc, argv, "managed"))
        CHECK(cudaMallocManaged(&picks, sizeof host_picks));
    else
        CHECK(cudaMalloc(&picks, sizeof host_picks)); // picks
    CHECK(cudaMalloc(&values, 8 << 20));              // values
    CHECK(cudaMalloc(&rows, 2 * sizeof values));      // rows
    CHECK(cudaMalloc(&unrelated, 4 << 20));
    gpushim_name_allocation(picks, "picks");
    host_picks[37] = bug ? FAR : 0;
    CHECK(cudaMemcpy(picks, host_picks, sizeof host_picks, cudaMemcpyDefault));
    CHECK(cudaMemcpy(rows + 1, &values, sizeof values, cudaMemcpyHostToDevice));
    set_stride<<<1, 1>>>(64);
    CHECK(cudaDeviceSynchronize());

    if (graph) {
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        increment<<<1, 32, 0, stream>>>(unrelated);
    }
    launch(argv[1], Table{COUNT, picks, rows}, values, bug, stream);
    if (graph) {
        cudaGraph_t captured;
        cudaGraphExec_t replay;
        CHECK(cudaStreamEndCapture(stream, &captured));
        CHECK(cudaGraphInstantiate(&replay, captured));
        CHECK(cudaGraphLaunch(replay, stream));
    }
    CHECK(cudaDeviceSynchronize());
}
