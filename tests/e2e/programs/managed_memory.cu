// Managed memory, one case for each first argument. Large sizes can take a real machine down, and are for
// the simulator only.
#include "cases.h"
#include "kernels.h"

#include <atomic>
#include <csignal>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>
#include <vector>

#include "gpushim.h"

const size_t MiB = 1 << 20;

__global__ void sweep(char *bytes, size_t size)
{
    for (size_t i = threadIdx.x; i < size; i += blockDim.x)
        bytes[i]++;
}

#if CUDART_VERSION >= 13000
static const cudaMemLocation FIRST_GPU = {cudaMemLocationTypeDevice, 0};
#define PREFETCH(pointer, size) cudaMemPrefetchAsync(pointer, size, FIRST_GPU, 0)
#else
static const int FIRST_GPU = 0;
#define PREFETCH(pointer, size) cudaMemPrefetchAsync(pointer, size, FIRST_GPU)
#endif

// Each further argument is a step: a size in MiB, `free`, `bad-free`, `reset`, `pause` or `wait`.
static int steps()
{
    std::vector<void *> blocks;
    CHECK(cudaFree(nullptr));
    for (int i = 2; i < argument_count; i++) {
        void *block;
        if (!strcmp(arguments[i], "free")) {
            CHECK(cudaFree(blocks.back()));
            blocks.pop_back();
        } else if (!strcmp(arguments[i], "bad-free")) {
            cudaFreeHost(blocks.back());
        } else if (!strcmp(arguments[i], "reset")) {
            CHECK(cudaDeviceReset());
        } else if (!strcmp(arguments[i], "pause")) {
            gpushim_pause();
        } else if (!strcmp(arguments[i], "wait")) {
            announce("ready");
            while (access("go", F_OK) != 0)
                usleep(10000);
        } else {
            cudaError_t result = cudaMallocManaged(&block, atoll(arguments[i]) * MiB); // step
            printf("%d\n", result);
            fflush(stdout);
            if (result == cudaSuccess)
                blocks.push_back(block);
        }
    }
    return 0;
}

static int threads()
{
    std::atomic<int> granted(0);
    std::vector<std::thread> all;
    for (int i = 0; i < 8; i++)
        all.emplace_back([&] {
            void *block;
            for (int j = 0; j < 8; j++)
                granted += cudaMallocManaged(&block, MiB) == cudaSuccess;
        });
    for (auto &thread : all)
        thread.join();
    printf("%d\n", granted.load());
    return 0;
}

static int prefetch()
{
    size_t size = atoll(arguments[2]) * MiB;
    char *field;
    CHECK(cudaMallocManaged(&field, size)); // prefetch: allocated
    CHECK(PREFETCH(field, size));           // prefetch: queued
    CHECK(cudaDeviceSynchronize());         // prefetch: waited
    CHECK(cudaFree(field));
    return 0;
}

static int migrate()
{
    char *moved, *idle;
    CHECK(cudaMallocManaged(&idle, 32 * MiB));  // migrate: idle
    CHECK(cudaMallocManaged(&moved, 32 * MiB)); // migrate: moved
    memset(moved, 1, 32 * MiB);
    CHECK(cudaMemAdvise(idle, 32 * MiB, cudaMemAdviseSetReadMostly, FIRST_GPU));
    CHECK(PREFETCH(idle, MiB));
    sweep<<<1, 1024>>>(moved, 32 * MiB); // migrate: launched
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(moved));
    CHECK(cudaFree(idle));
    return 0;
}

// The host reads a flag after every launch.
static int ping_pong()
{
    int *flag, *neighbour = nullptr;
    if (has("neighbour"))
        CHECK(cudaMallocManaged(&neighbour, 256)); // neighbour
    CHECK(cudaMallocManaged(&flag, 256));          // flag
    gpushim_name_allocation(flag, "converged");
    for (int i = atoi(arguments[2]); i > 0; i--) {
        increment<<<1, 1>>>(flag);
        CHECK(cudaDeviceSynchronize());
        ++*(volatile int *)flag;
    }
    if (has("wait"))
        pause();
    CHECK(cudaFree(flag));
    CHECK(cudaFree(neighbour));
    return 0;
}

// The simulator lets the host touch anything, so the crash is raised by hand.
static int touch_while_running()
{
    int *values;
    struct rlimit no_core = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    CHECK(has("plain") ? cudaMalloc(&values, MiB) : cudaMallocManaged(&values, MiB));
    spin<<<1, 1>>>(has("synchronised") ? 0 : 20000 * MILLISECOND); // touch: launched
    if (has("synchronised"))
        CHECK(cudaDeviceSynchronize());
    return raise(SIGSEGV);
}

int main(int argc, char **argv)
{
    test_case chosen = choose_case(argc, argv,
                                   {{"allocate", steps},
                                    {"threads", threads},
                                    {"prefetch", prefetch},
                                    {"migrate", migrate},
                                    {"ping-pong", ping_pong},
                                    {"touch", touch_while_running}});
    return chosen.run();
}
