// Each way to allocate, free, launch, wait and copy, used correctly. Managed memory needs the argument
// `managed`.
#include "kernels.h"

#include <cuda.h>

#define CHECK_DRIVER(call) CHECK((cudaError_t)(call))

const size_t SIZE = 4096;

static void allocations(cudaStream_t stream)
{
    void *block;
    size_t pitch, available, total;
    CHECK(cudaMalloc(&block, 1001));                 // cudaMalloc
    CHECK(cudaFree(block));                          // cudaFree
    CHECK(cudaMallocPitch(&block, &pitch, 1002, 3)); // cudaMallocPitch
    CHECK(cudaFree(block));
    cudaPitchedPtr volume;
    CHECK(cudaMalloc3D(&volume, make_cudaExtent(1003, 2, 2))); // cudaMalloc3D
    CHECK(cudaFree(volume.ptr));
    CHECK(cudaMallocHost(&block, 1004));                     // cudaMallocHost
    CHECK(cudaFreeHost(block));                              // cudaFreeHost
    CHECK(cudaHostAlloc(&block, 1005, cudaHostAllocMapped)); // cudaHostAlloc
    CHECK(cudaFreeHost(block));
    block = aligned_alloc(SIZE, SIZE);
    CHECK(cudaHostRegister(block, SIZE, cudaHostRegisterDefault)); // cudaHostRegister
    CHECK(cudaHostUnregister(block));                              // cudaHostUnregister
    free(block);
    CHECK(cudaMallocAsync(&block, 1006, stream)); // cudaMallocAsync
    CHECK(cudaFreeAsync(block, stream));          // cudaFreeAsync

    cudaMemPool_t pool;
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    CHECK(cudaMemPoolCreate(&pool, &properties));
    CHECK(cudaMallocFromPoolAsync(&block, 1007, pool, stream)); // cudaMallocFromPoolAsync
    CHECK(cudaFreeAsync(block, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemPoolDestroy(pool));
    CHECK(cudaMemGetInfo(&available, &total));
}

static void virtual_memory()
{
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle physical;
    CUdeviceptr address;
    size_t size;
    CHECK_DRIVER(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK_DRIVER(cuMemCreate(&physical, size, &properties, 0)); // cuMemCreate
    CHECK_DRIVER(cuMemAddressReserve(&address, size, 0, 0, 0));
    CHECK_DRIVER(cuMemMap(address, size, 0, physical, 0)); // cuMemMap
    CHECK_DRIVER(cuMemSetAccess(address, size, &access, 1));
    CHECK_DRIVER(cuMemUnmap(address, size));
    CHECK_DRIVER(cuMemRelease(physical)); // cuMemRelease
    CHECK_DRIVER(cuMemAddressFree(address, size));
}

static void managed_memory(cudaStream_t stream)
{
    int *values;
    CHECK(cudaMallocManaged(&values, SIZE)); // cudaMallocManaged
    values[0] = 1;
#if CUDART_VERSION >= 13000
    cudaMemLocation device = {cudaMemLocationTypeDevice, 0};
    CHECK(cudaMemPrefetchAsync(values, SIZE, device, 0, stream));
#else
    int device = 0;
    CHECK(cudaMemPrefetchAsync(values, SIZE, device, stream));
#endif
    CHECK(cudaMemAdvise(values, SIZE, cudaMemAdviseSetPreferredLocation, device));
    increment<<<1, 32, 0, stream>>>(values);
    CHECK(cudaFree(values));
}

static void launches(int *values, cudaStream_t stream)
{
    void *arguments[] = {&values};
    increment<<<1, 32, 0, stream>>>(values);                                            // chevrons
    CHECK(cudaLaunchKernel((void *)increment, 2, 32, arguments, 0, stream));            // cudaLaunchKernel
    CHECK(cudaLaunchCooperativeKernel((void *)increment, 3, 32, arguments, 0, stream)); // cooperative
    cudaLaunchConfig_t config = {4, 32, 0, stream, nullptr, 0};
    CHECK(cudaLaunchKernelEx(&config, increment, values)); // cudaLaunchKernelEx

    int calls = 0;
    auto count = [](void *data) { ++*(int *)data; };
    auto count_with_status = [](cudaStream_t, cudaError_t, void *data) { ++*(int *)data; };
    CHECK(cudaLaunchHostFunc(stream, count, &calls));                   // cudaLaunchHostFunc
    CHECK(cudaStreamAddCallback(stream, count_with_status, &calls, 0)); // cudaStreamAddCallback
    CHECK(cudaStreamSynchronize(stream));
    printf("callbacks %d\n", calls);
}

static void graphs(int *values, cudaStream_t stream)
{
    cudaStream_t capturing = create_stream();
    cudaGraph_t graph, clone;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    increment<<<5, 32, 0, capturing>>>(values); // captured
    CHECK(cudaStreamEndCapture(capturing, &graph));
    CHECK(cudaGraphClone(&clone, graph));
    CHECK(cudaGraphDestroy(graph));
    CHECK(cudaGraphInstantiate(&replay, clone, 0));
    CHECK(cudaGraphLaunch(replay, stream)); // cudaGraphLaunch
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(replay));
    CHECK(cudaGraphDestroy(clone));
    CHECK(cudaStreamDestroy(capturing));
}

static void copies(int *values, cudaStream_t stream)
{
    int sent = 42, received[2] = {};
    CHECK(cudaMemset(values, 0, SIZE));
    CHECK(cudaMemcpy(values, &sent, sizeof sent, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpy(values + 1, values, sizeof sent, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemcpy(values + 2, values + 1, sizeof sent, cudaMemcpyDefault));
    CHECK(cudaMemcpy(received, values + 2, sizeof sent, cudaMemcpyDeviceToHost));
    CHECK(cudaMemsetAsync(values, 0, SIZE, stream));
    CHECK(cudaMemcpyAsync(values, &sent, sizeof sent, cudaMemcpyHostToDevice, stream));
    CHECK(cudaMemcpyAsync(values + 1, values, sizeof sent, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaMemcpyAsync(values + 2, values + 1, sizeof sent, cudaMemcpyDefault, stream));
    CHECK(cudaMemcpyAsync(received + 1, values + 2, sizeof sent, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
    printf("copied %d %d\n", received[0], received[1]);
}

static void waits(cudaStream_t stream)
{
    cudaStream_t other = create_stream();
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    spin<<<1, 1, 0, stream>>>(5 * MILLISECOND);
    CHECK(cudaEventRecord(event, stream));
    CHECK(cudaStreamWaitEvent(other, event));
    while (cudaStreamQuery(other) == cudaErrorNotReady)
        continue;
    CHECK(cudaEventQuery(event));
    CHECK(cudaEventSynchronize(event));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaEventDestroy(event));
    CHECK(cudaStreamDestroy(other));
}

int main(int argc, char **argv)
{
    int *values;
    void *nothing;
    // This takes no managed memory, and only CUPTI can see it.
    if (has_argument(argc, argv, "empty_managed"))
        CHECK(cudaMallocManaged(&nothing, 0)); // empty
    CHECK(cudaMalloc(&values, SIZE));
    virtual_memory();

    cudaStream_t streams[] = {nullptr, create_stream()};
    for (cudaStream_t stream : streams) {
        allocations(stream);
        launches(values, stream);
        graphs(values, stream);
        copies(values, stream);
        waits(stream);
        if (has_argument(argc, argv, "managed"))
            managed_memory(stream);
    }
    CHECK(cudaStreamDestroy(streams[1]));
    CHECK(cudaFree(values));
    CHECK(cudaGetLastError());
    puts("done");
}
