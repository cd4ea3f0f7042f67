// The simulated NVML. CUDASIM_NVML lists GPU 0's processes as PID:MIB, or is "hang"; without it NVML does not
// start. If the file that CUDASIM_HEALTH names exists, its words say what has befallen GPU 0.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum { INSUFFICIENT_SIZE = 7, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, TIMED_OUT = 10, GPU_IS_LOST = 15 };

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned instances[2];
};

EXPORT int nvmlInit_v2(void)
{
    const char *list = getenv("CUDASIM_NVML");
    while (list && strcmp(list, "hang") == 0)
        pause();
    return list ? 0 : DRIVER_NOT_LOADED;
}

EXPORT int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
    *device = device;
    return strcmp(uuid, "GPU-51515151-5151-5151-5151-515151515100") == 0 ? 0 : NOT_FOUND;
}

// "own" stands for the process that the calling monitor watches.
static unsigned watched_pid(void)
{
    char text[64] = "";
    FILE *stat = fopen("/proc/self/fd/4/stat", "re");
    if (stat && !fgets(text, sizeof text, stat))
        text[0] = '\0';
    if (stat)
        fclose(stat);
    return (unsigned)strtoul(text, NULL, 10);
}

EXPORT int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *processes)
{
    (void)device;
    unsigned found = 0;
    for (char *at = getenv("CUDASIM_NVML"), *colon; at && (colon = strchr(at, ':')); found++) {
        if (found == *count)
            return INSUFFICIENT_SIZE;
        processes[found].pid =
            strstr(at, "own:") == colon - 3 ? watched_pid() : (unsigned)strtoul(at, NULL, 10);
        processes[found].bytes = strtoull(colon + 1, &at, 10) << 20;
    }
    *count = found;
    return 0;
}

// The number after a word such as "ecc=", or 0.
static unsigned long long health(const char *word)
{
    char text[256] = "";
    FILE *file = getenv("CUDASIM_HEALTH") ? fopen(getenv("CUDASIM_HEALTH"), "re") : NULL;
    if (file && !fgets(text, sizeof text, file))
        text[0] = '\0';
    if (file)
        fclose(file);
    return strstr(text, word) ? strtoull(strstr(text, word) + strlen(word), NULL, 0) : 0;
}

static int answer(void)
{
    while (health("hang="))
        usleep(1000);
    return health("lost=") ? GPU_IS_LOST : 0;
}

// A set is the last Xid that it has told.
EXPORT int nvmlEventSetCreate(unsigned long long **set)
{
    static unsigned long long sets[8];
    static _Atomic size_t count;
    *set = &sets[count++ % (sizeof sets / sizeof *sets)];
    return 0;
}

// As on the real one, an Xid from before this is never told.
EXPORT int nvmlDeviceRegisterEvents(void *device, unsigned long long types, unsigned long long *set)
{
    (void)device, (void)types;
    *set = health("xid=");
    return 0;
}

// As on the real one, a call queues behind any other thread's wait, on any set.
EXPORT int nvmlEventSetWait_v2(unsigned long long *set, unsigned long long event[4], unsigned milliseconds)
{
    static pthread_mutex_t waiting = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&waiting);
    for (; milliseconds && health("xid=") == *set; milliseconds--)
        usleep(1000);
    unsigned long long told = *set;
    event[1] = 8;
    event[2] = *set = health("xid=");
    pthread_mutex_unlock(&waiting);
    return event[2] == told ? TIMED_OUT : 0;
}

EXPORT int nvmlDeviceGetPciInfo_v3(void *device, char bus[68])
{
    (void)device;
    snprintf(bus + 36, 32, "00000000:3B:00.0");
    return answer();
}

EXPORT int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *reasons)
{
    (void)device;
    *reasons = health("clocks=");
    return answer();
}

EXPORT int nvmlDeviceGetTotalEccErrors(void *device, int uncorrected, int ever, unsigned long long *count)
{
    (void)device;
    *count = uncorrected && !ever ? health("ecc=") : 0;
    return answer();
}

EXPORT int nvmlDeviceGetRemappedRows(void *device, unsigned *corrected, unsigned *uncorrected,
                                     unsigned *pending, unsigned *failed)
{
    (void)device;
    *corrected = *pending = *failed = 0;
    *uncorrected = health("rows=");
    return answer();
}

EXPORT int nvmlDeviceGetNvLinkState(void *device, unsigned link, int *up)
{
    (void)device;
    *up = link >= health("links_down=");
    return answer();
}

EXPORT int nvmlDeviceGetFieldValues(void *device, int count, unsigned field[10])
{
    (void)device;
    field[7] = count != 1 || field[0] != 230;
    field[8] = health("action=");
    return answer();
}
