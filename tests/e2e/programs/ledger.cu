// Allocations and frees that go wrong, one case for each first argument. `fixed` removes the bug. No case
// takes managed memory.
#include "cases.h"
#include "kernels.h"

#include <cuda.h>
#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECK_DRIVER(call) CHECK((cudaError_t)(call))

const size_t MiB = 1 << 20;

static size_t free_memory()
{
    size_t available, total;
    CHECK(cudaMemGetInfo(&available, &total));
    return available / MiB * MiB;
}

static int leaking_loop()
{
    size_t available = free_memory(), step = available / 64;
    void *pool, *buffer;
    CHECK(cudaMalloc(&pool, available / 4 * 3)); // pool
    printf("%zu %zu\n", available / 4 * 3, step);
    for (int i = 0; i < 100; i++) {
        if (cudaMalloc(&buffer, step) != cudaSuccess) { // leaking
            cudaFree(pool);
            return 1;
        }
        if (i < 3 || has("fixed"))
            CHECK(cudaFree(buffer));
    }
    CHECK(cudaFree(pool));
    return 0;
}

// Many small blocks are live, but freeing them all would not have helped.
static int small_blocks_beside_a_pool()
{
    size_t size = free_memory() / 8 * 5;
    void *first, *second, *small;
    CHECK(cudaMalloc(&first, size)); // large holder
    for (int i = 0; i < 20; i++)
        CHECK(cudaMalloc(&small, 256));
    return cudaMalloc(&second, size) != cudaSuccess;
}

static int exhaustion_after_a_reset()
{
    size_t size = free_memory() / 8 * 5;
    void *block;
    for (int round = 0; round < 2; round++) {
        CHECK(cudaDeviceReset());
        CHECK(cudaMalloc(&block, size)); // each round
    }
    return cudaMalloc(&block, size) != cudaSuccess;
}

static int negative_size()
{
    volatile unsigned rows = 50000, columns = 50000;
    int bytes = has("fixed") ? 2500 : (int)(rows * columns);
    void *matrix = nullptr;
    if (has("pinned"))
        return cudaMallocHost(&matrix, bytes) != cudaSuccess; // negative pinned
    cudaMalloc(&matrix, bytes);                               // negative device
    cudaFree(matrix);
    return 0;
}

static int larger_than_the_device()
{
    void *block;
    for (int i = 0; i < 3; i++)
        cudaMalloc(&block, (size_t)1 << 42); // too large
    return 0;
}

static int ignored_failure()
{
    size_t size = free_memory() / 8 * 5;
    int *held, *values = nullptr;
    struct rlimit no_core = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    CHECK(cudaMalloc(&held, size));                               // held
    if (cudaMalloc(&values, size) != cudaSuccess && has("fixed")) // ignored
        return cudaFree(held);
    announce("ready");
    if (has("wait"))
        pause();
    return *(volatile int *)values;
}

static int retry()
{
    size_t size = free_memory() / 8 * 5;
    void *cached, *tensor;
    CHECK(cudaMalloc(&cached, size));
    if (cudaMalloc(&tensor, size) == cudaSuccess) // first try
        return 2;
    cudaGetLastError();
    CHECK(cudaFree(cached));
    CHECK(cudaMalloc(&tensor, size)); // second try
    CHECK(cudaFree(tensor));
    return has("then-fail") ? 3 : 0;
}

static void show(cudaError_t result)
{
    printf("%d\n", result);
}

static int double_free()
{
    char *block;
    CHECK(cudaMalloc(&block, MiB)); // twice: allocated
    CHECK(cudaFree(block));         // twice: first
    for (int i = 0; i < 3; i++)
        show(cudaFree(has("fixed") ? nullptr : block)); // twice: second
    return 0;
}

static int inside_a_block()
{
    char *block;
    CHECK(cudaMalloc(&block, MiB)); // inside: allocated
    if (!has("fixed"))
        show(cudaFree(block + 4096)); // inside: freed
    CHECK(cudaFree(block));
    return 0;
}

static int after_a_reset()
{
    char *block;
    CHECK(cudaMalloc(&block, 300 * MiB)); // reset: allocated
    if (has("fixed"))
        CHECK(cudaFree(block));
    CHECK(cudaDeviceReset()); // reset: reset
    if (!has("fixed"))
        show(cudaFree(block)); // reset: freed
    return 0;
}

static int pool_after_a_reset()
{
    void *block;
    CHECK(cudaMallocAsync(&block, MiB, 0));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaDeviceReset());
    show(cudaFree(block));
    return 0;
}

static int host_pointer()
{
    static char buffer[64];
    show(cudaFree(has("fixed") ? nullptr : buffer)); // unknown: freed
    return 0;
}

static int wrong_kind()
{
    void *block;
    CHECK(cudaMallocHost(&block, MiB)); // kind: allocated
    if (!has("fixed"))
        show(cudaFree(block)); // kind: freed
    CHECK(cudaFreeHost(block));
    return 0;
}

static void *allocate(const char *kind)
{
    void *block = nullptr;
    if (!strcmp(kind, "device"))
        CHECK(cudaMalloc(&block, MiB));
    else if (!strcmp(kind, "pinned"))
        CHECK(cudaMallocHost(&block, MiB));
    else if (!strcmp(kind, "stream-ordered"))
        CHECK(cudaMallocAsync(&block, MiB, 0));
    else
        CHECK(cudaHostRegister(block = aligned_alloc(4096, MiB), MiB, 0));
    return block;
}

static void try_each_free(const char *kind)
{
    printf("%s cudaFree %d\n", kind, cudaFree(allocate(kind)));
    printf("%s cudaFreeHost %d\n", kind, cudaFreeHost(allocate(kind)));
    printf("%s cudaFreeAsync %d\n", kind, cudaFreeAsync(allocate(kind), 0));
    printf("%s cudaHostUnregister %d\n", kind, cudaHostUnregister(allocate(kind)));
}

static int every_pairing()
{
    try_each_free("device");
    try_each_free("pinned");
    try_each_free("stream-ordered");
    try_each_free("registered");
    return 0;
}

// The pointer is good; the thread has no context.
static int free_without_a_context()
{
    void *block;
    CHECK(cudaMalloc(&block, MiB));
    CHECK_DRIVER(cuCtxSetCurrent(nullptr));
    show((cudaError_t)cuMemFree((CUdeviceptr)block + 256));
    return 0;
}

static int leaks()
{
    void *block, *pitched, *pinned, *ordered;
    size_t pitch;
    for (int i = 0; i < 5; i++) {
        CHECK(cudaMalloc(&block, 1000)); // leak: device
        if (i < 2 || has("fixed"))
            CHECK(cudaFree(block));
    }
    CHECK(cudaMallocPitch(&pitched, &pitch, 1000, 10)); // leak: pitched
    CHECK(cudaMallocHost(&pinned, 7000));               // leak: pinned
    CHECK(cudaMallocAsync(&ordered, 9000, 0));          // leak: ordered
    if (has("fixed")) {
        CHECK(cudaFree(pitched));
        CHECK(cudaFreeHost(pinned));
        CHECK(cudaFreeAsync(ordered, 0));
    }
    CHECK(cudaDeviceSynchronize());
    if (has("reset"))
        CHECK(cudaDeviceReset());
    announce("ready");
    if (has("wait"))
        pause();
    return 0;
}

static int virtual_memory()
{
    CUmemAllocationProp properties = {};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr range;
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CHECK(cudaFree(nullptr));
    CHECK_DRIVER(cuMemAddressReserve(&range, 4 * MiB, 0, 0, 0));
    CHECK_DRIVER(cuMemCreate(&handle, 2 * MiB, &properties, 0)); // physical
    CHECK_DRIVER(cuMemMap(range, 2 * MiB, 0, handle, 0));
    CHECK_DRIVER(cuMemRelease(handle));
    if (has("bad-unmap"))
        show((cudaError_t)cuMemUnmap(range, MiB));
    if (has("fixed"))
        CHECK_DRIVER(cuMemUnmap(range, 2 * MiB));
    return 0;
}

// Looked up by name, because the simulator that this links against has no arrays.
static int arrays()
{
    CUDA_ARRAY_DESCRIPTOR shape = {64, 32, CU_AD_FORMAT_FLOAT, 2};
    CUarray kept, destroyed;
    CHECK(cudaFree(nullptr));
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto create = (decltype(&cuArrayCreate))dlsym(driver, "cuArrayCreate_v2");
    auto destroy = (decltype(&cuArrayDestroy))dlsym(driver, "cuArrayDestroy");
    CHECK_DRIVER(create(&kept, &shape)); // array
    CHECK_DRIVER(create(&destroyed, &shape));
    CHECK_DRIVER(destroy(destroyed));
    return 0;
}

static int many()
{
    void *block;
    for (long i = atol(arguments[2]); i > 0; i--)
        CHECK(cudaMalloc(&block, 256));
    announce("ready");
    if (has("wait"))
        pause();
    return 0;
}

int main(int argc, char **argv)
{
    test_case chosen = choose_case(argc, argv,
                                   {{"loop", leaking_loop},
                                    {"small-blocks", small_blocks_beside_a_pool},
                                    {"rounds", exhaustion_after_a_reset},
                                    {"negative", negative_size},
                                    {"too-large", larger_than_the_device},
                                    {"ignored", ignored_failure},
                                    {"retry", retry},
                                    {"double-free", double_free},
                                    {"inside-block", inside_a_block},
                                    {"after-reset", after_a_reset},
                                    {"pool-after-reset", pool_after_a_reset},
                                    {"unknown-pointer", host_pointer},
                                    {"wrong-kind", wrong_kind},
                                    {"pairings", every_pairing},
                                    {"no-context", free_without_a_context},
                                    {"leaks", leaks},
                                    {"virtual", virtual_memory},
                                    {"arrays", arrays},
                                    {"many", many}});
    return chosen.run();
}
