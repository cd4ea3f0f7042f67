/* Sets the variables that the driver reads in cuInit. Its attribute calls crash that early (CUDA 13.0). */
#include "preload/device_dump.h"

#include <stdio.h>
#include <stdlib.h>

#include "preload/queue.h"
#include "preload/session.h"
#include "preload/thread.h"

#define LINGER SECOND

/* Never skip_abort: with it the driver swallows the fault, and the program's sync succeeds. */
#define FLAGS                                                                                                \
    "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_"   \
    "memory"

static bool armed;

static bool set_path(const char *variable, const char *stem, const char *suffix)
{
    char path[2 * PATH_MAX + 64];
    snprintf(path, sizeof path, "%s%s", stem, suffix);
    return setenv(variable, path, 1) == 0;
}

void device_dump_arm(void)
{
    char here[PATH_MAX] = "", stem[2 * PATH_MAX + 32];
    const char *folder = session.options.log_dir;
    if (!session.options.device_dump || (folder[0] != '/' && !getcwd(here, sizeof here)))
        return;
    snprintf(stem, sizeof stem, "%s%s%s/gpushim.%d", here, *here ? "/" : "", folder, getpid());
    armed = set_path("CUDA_COREDUMP_FILE", stem, ".nvcudmp") &&
            set_path("CUDA_COREDUMP_PIPE", stem, ".pipe") &&
            setenv("CUDA_COREDUMP_GENERATION_FLAGS", FLAGS, 1) == 0 &&
            setenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1", 1) == 0 &&
            setenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1", 1) == 0;
    session_watching(TOPIC_DEVICE_DUMP, armed, armed ? stem : "out of host memory");
}

/* With dumps armed, a sync can succeed after an illegal store, and the dump comes a moment later (CUDA 13.0).
 */
void device_dump_linger(void)
{
    uint64_t last_work = armed ? record->polled : 0;
    while (last_work && clock_now() - last_work < LINGER)
        thread_nap(LINGER / 10);
}
