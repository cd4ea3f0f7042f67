// Uses the runtime from a constructor, an exit handler, threads and forks, and across resets.
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#include "kernels.h"

static __global__ void crash()
{
    __trap();
}

static bool is_scene(const char *name)
{
    return !strcmp(getenv("SCENE"), name);
}

static struct Global {
    void *block = nullptr;
    Global()
    {
        if (is_scene("outside-main"))
            CHECK(cudaMalloc(&block, 1000));
    }
    ~Global()
    {
        if (block)
            printf("destructor %d\n", cudaFree(block));
    }
} global;

static void at_exit()
{
    void *block;
    CHECK(cudaMalloc(&block, 2000));
    spin<<<1, 1>>>(MILLISECOND);
    CHECK(cudaFree(block));
}

static void use_stream(int rounds)
{
    cudaStream_t stream = create_stream();
    int *values;
    CHECK(cudaMalloc(&values, 256));
    for (int i = 0; i < rounds; i++)
        increment<<<1, 1, 0, i % 2 ? stream : cudaStreamPerThread>>>(values);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(values));
    CHECK(cudaStreamDestroy(stream));
}

// Each life ends with work queued and a stream and a block left over.
static void resets()
{
    for (int life = 0; life < 3; life++) {
        void *block;
        use_stream(10);
        CHECK(cudaMalloc(&block, 4096)); // left to the reset
        spin<<<1, 1, 0, create_stream()>>>(20 * MILLISECOND);
        CHECK(cudaDeviceReset());
    }
    use_stream(10);
}

static void threads_and_forks()
{
    std::vector<std::thread> threads;
    use_stream(0);
    for (int i = 0; i < 8; i++) {
        threads.emplace_back([] {
            use_stream(100);
            int status = -1;
            pid_t child = fork();
            if (child == 0)
                _exit(0);
            if (waitpid(child, &status, 0) != child || status)
                abort();
            use_stream(100);
        });
    }
    for (std::thread &thread : threads)
        thread.join();
}

static void child_exits()
{
    int status = -1;
    spin<<<1, 1>>>(0);
    CHECK(cudaDeviceSynchronize());
    pid_t child = fork();
    if (child == 0)
        exit(0);
    if (waitpid(child, &status, 0) == child)
        printf("child: %d\n", status);
    use_stream(2);
}

static void exit_with_work_queued()
{
    use_stream(2);
    for (int i = 0; i < 8; i++)
        spin<<<1, 1, 0, create_stream()>>>(100 * MILLISECOND);
    std::thread([] { exit(3); }).join();
}

static void say_version()
{
    int version;
    CHECK(cudaRuntimeGetVersion(&version));
    printf("%d\n", version);
}

int main(int argc, char **argv)
{
    if (is_scene("outside-main"))
        atexit(at_exit);
    if (is_scene("resets"))
        resets();
    if (is_scene("threads-and-forks"))
        threads_and_forks();
    if (is_scene("exit-with-work-queued"))
        exit_with_work_queued();
    if (is_scene("child-exits"))
        child_exits();
    if (is_scene("version"))
        say_version();
    if (has_argument(argc, argv, "crash")) {
        crash<<<1, 1>>>(); // crashes
        printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
    }
}
