/* A thread for each GPU looks for its Xids. Its counters are read at the start, at each Xid, every minute,
 * and when asked for. */
#include "inspect/health.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "inspect/nvml.h"
#include "wire/events.h"

enum { TIMED_OUT = 10, GPU_IS_LOST = 15 };
enum { XID_EVENTS = 8, UNCORRECTED = 1, SINCE_RESET = 0, LINK_LIMIT = 18, RECOVERY_ACTION = 230 };
enum { SOFT_HEAT = 0x20, HARD_HEAT = 0x40, POWER_BRAKE = 0x80 };
enum { LOOK_MS = 250, LOOKS_PER_READING = 60000 / LOOK_MS };

/* As nvmlEventData_t, nvmlFieldValue_t and nvmlPciInfo_t. */
struct nvml_event {
    void *device;
    unsigned long long type, xid;
    unsigned instances[2];
};

struct nvml_field {
    unsigned id, scope;
    long long time, latency;
    int type, result;
    unsigned value, unused;
};

struct nvml_bus {
    char old_id[16];
    unsigned numbers[5];
    char id[BUS_ID_SIZE];
};

static struct gpu {
    uint8_t uuid[16];
    bool followed, known;
    void *device, *events;
    struct health health;
} gpus[DEVICE_LIMIT], *in_question;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Held from taking an Xid to keeping it, so that whoever finds none left has them all. */
static pthread_mutex_t taking = PTHREAD_MUTEX_INITIALIZER;

/* What a GPU does not have, or a driver cannot tell, stays 0. */
static struct wear read_wear(void *device)
{
    int (*ecc)(void *, int, int, unsigned long long *) = nvml_function("nvmlDeviceGetTotalEccErrors");
    int (*rows)(void *, unsigned *, unsigned *, unsigned *, unsigned *) =
        nvml_function("nvmlDeviceGetRemappedRows");
    int (*link)(void *, unsigned, int *) = nvml_function("nvmlDeviceGetNvLinkState");
    int (*fields)(void *, int, struct nvml_field *) = nvml_function("nvmlDeviceGetFieldValues");
    struct wear wear = {0};
    unsigned long long errors;
    unsigned corrected, uncorrected, pending, failed;
    struct nvml_field action = {.id = RECOVERY_ACTION};
    if (ecc && ecc(device, UNCORRECTED, SINCE_RESET, &errors) == 0)
        wear.ecc_errors = errors;
    if (rows && rows(device, &corrected, &uncorrected, &pending, &failed) == 0) {
        wear.remapped_rows = uncorrected;
        wear.remap_failures = failed;
    }
    for (int number = 0, up; link && number < LINK_LIMIT; number++)
        wear.links_down += link(device, number, &up) == 0 && !up;
    if (fields && fields(device, 1, &action) == 0 && action.result == 0)
        wear.recovery_action = action.value;
    return wear;
}

static void read_gpu(struct gpu *gpu)
{
    int (*reasons)(void *, unsigned long long *) = nvml_function("nvmlDeviceGetCurrentClocksThrottleReasons");
    unsigned long long slowdowns = 0;
    bool lost = reasons && reasons(gpu->device, &slowdowns) == GPU_IS_LOST;
    struct wear wear = lost ? (struct wear){0} : read_wear(gpu->device);
    pthread_mutex_lock(&lock);
    gpu->health.lost = lost;
    gpu->health.slowed_by_heat = slowdowns & (SOFT_HEAT | HARD_HEAT);
    gpu->health.slowed_by_power = slowdowns & POWER_BRAKE;
    if (memcmp(&wear, &gpu->health.now, sizeof wear) != 0)
        gpu->health.changed = clock_now();
    gpu->health.now = wear;
    pthread_mutex_unlock(&lock);
}

static bool subscribe(struct gpu *gpu)
{
    int (*create)(void **) = nvml_function("nvmlEventSetCreate");
    int (*enrol)(void *, unsigned long long, void *) = nvml_function("nvmlDeviceRegisterEvents");
    return create && enrol && create(&gpu->events) == 0 && enrol(gpu->device, XID_EVENTS, gpu->events) == 0;
}

/* Never waits: NVML lets one thread wait at a time, whatever the set, and a report would queue behind it.
 * Returns how many came, or -1 if no more will. */
static int take_xids(struct gpu *gpu)
{
    int (*next)(void *, struct nvml_event *, unsigned) = nvml_function("nvmlEventSetWait_v2");
    struct nvml_event event;
    int result = -1, count = 0;
    pthread_mutex_lock(&taking);
    for (; next && (result = next(gpu->events, &event, 0)) == 0; count++) {
        pthread_mutex_lock(&lock);
        if (event.type & XID_EVENTS)
            gpu->health.xids[gpu->health.xid_count++ % XIDS_KEPT] = (struct xid){event.xid, clock_now()};
        pthread_mutex_unlock(&lock);
    }
    pthread_mutex_unlock(&taking);
    return result == TIMED_OUT ? count : -1;
}

static bool begin(struct gpu *gpu)
{
    const char *problem = NULL;
    struct nvml_bus bus = {0};
    if ((gpu->device = nvml_device(gpu->uuid, &problem))) {
        int (*place)(void *, struct nvml_bus *) = nvml_function("nvmlDeviceGetPciInfo_v3");
        if (!subscribe(gpu))
            problem = "NVML gives no events for this GPU";
        if (place)
            place(gpu->device, &bus);
        read_gpu(gpu);
    }
    pthread_mutex_lock(&lock);
    memcpy(gpu->health.bus_id, bus.id, sizeof bus.id - 1);
    gpu->health.before = gpu->health.now;
    gpu->health.problem = problem;
    gpu->known = true;
    pthread_mutex_unlock(&lock);
    return !problem;
}

static void *follow(void *data)
{
    struct gpu *gpu = data;
    if (!begin(gpu))
        return NULL;
    for (int came = 0, looks = 0; came >= 0;) {
        clock_sleep(LOOK_MS * MILLISECOND);
        looks = (looks + 1) % LOOKS_PER_READING;
        if ((came = take_xids(gpu)) || !looks)
            read_gpu(gpu);
    }
    return NULL;
}

void health_follow(int device, const uint8_t uuid[16])
{
    struct gpu *gpu = &gpus[device];
    pthread_t thread;
    if (gpu->followed)
        return;
    memcpy(gpu->uuid, uuid, sizeof gpu->uuid);
    if ((gpu->followed = pthread_create(&thread, NULL, follow, gpu) == 0))
        pthread_detach(thread);
}

static bool copy(const struct gpu *gpu, struct health *health)
{
    pthread_mutex_lock(&lock);
    bool known = gpu->known;
    *health = known ? gpu->health : (struct health){0};
    pthread_mutex_unlock(&lock);
    return known;
}

static void prepare(const void *gpu)
{
    in_question = (struct gpu *)gpu;
}

/* A program can fault before NVML has started. */
static void ask(void)
{
    struct health health;
    while (!copy(in_question, &health))
        clock_sleep(MILLISECOND);
    if (health.problem)
        return;
    take_xids(in_question);
    read_gpu(in_question);
}

bool health_of(int device, bool afresh, struct health *health)
{
    struct gpu *gpu = &gpus[device];
    if (!gpu->followed)
        return false;
    bool late = afresh && !nvml_ask(prepare, gpu, ask), known = copy(gpu, health);
    health->problem = late ? NVML_LATE : health->problem;
    return known || late;
}
