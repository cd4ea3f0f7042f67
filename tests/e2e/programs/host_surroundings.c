// A program in unusual surroundings, one scene for each: another stderr, odd stacks, a hang that must be
// ended.
#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

static struct gpu gpu;

static void healthy(void)
{
    gpu = open_gpu(0);
    for (int i = 0; i < 30; i++) {
        LAUNCH(gpu.spin, NULL, 10 * MILLISECOND, 0);
        MUST(cuCtxSynchronize());
    }
    say("done");
}

static void crash(void)
{
    gpu = open_gpu(0);
    LAUNCH(gpu.crash, NULL, 0, 0); // crashes
    EXPECT(cuCtxSynchronize() == CUDA_ERROR_LAUNCH_FAILED);
}

static void hang_for(uint64_t seconds)
{
    gpu = open_gpu(0);
    LAUNCH(gpu.spin, NULL, seconds * 1000 * MILLISECOND, 0); // hangs
    MUST(cuCtxSynchronize());
    say("ran to the end");
}

static void hang(void)
{
    hang_for(3);
}

static void hang_past_the_grace(void)
{
    hang_for(9);
}

static void put_file_at(int fd)
{
    int file = open("own", O_WRONLY | O_CREAT, 0600);
    EXPECT(dup2(file, fd) == fd);
    close(file);
}

static void file_as_stderr(void)
{
    put_file_at(STDERR_FILENO);
    crash();
}

static void file_as_both(void)
{
    put_file_at(STDOUT_FILENO);
    file_as_stderr();
}

static void captured(void)
{
    EXPECT(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) >= 0);
    file_as_stderr();
}

static void *be_healthy(void *unused)
{
    healthy();
    return unused;
}

static void smallest_stack(void)
{
    run_on_stack_of(16 << 10, be_healthy);
}

static void main_exits(void)
{
    healthy();
    pthread_exit(NULL);
}

// Each of the 2 to the `depth` leaves has a stack of its own.
static void branch(int depth) // NOLINT(misc-no-recursion): that is the scene
{
    if (depth == 0) {
        MUST(cuCtxSynchronize());
        return;
    }
    branch(depth - 1);
    branch(depth - 1);
}

static void many_stacks(void)
{
    gpu = open_gpu(0);
    branch(17);
    crash();
}

static void subreaper_execs(void)
{
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    healthy();
    execl("/proc/self/exe", "host_surroundings", "wait-for-children", NULL);
}

static void wait_for_children(void)
{
    say(wait(NULL) < 0 ? "no child" : "a child");
}

int main(int count, char **arguments)
{
    static const struct scene scenes[] = {{"healthy", healthy},
                                          {"hang", hang},
                                          {"hang-past-the-grace", hang_past_the_grace},
                                          {"file-as-stderr", file_as_stderr},
                                          {"file-as-both", file_as_both},
                                          {"captured", captured},
                                          {"smallest-stack", smallest_stack},
                                          {"main-exits", main_exits},
                                          {"many-stacks", many_stacks},
                                          {"subreaper-execs", subreaper_execs},
                                          {"wait-for-children", wait_for_children}};
    return play_scene(scenes, COUNT(scenes), count > 1 ? arguments[1] : NULL);
}
