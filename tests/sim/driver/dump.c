// GPU core dumps: where the real driver would write one and abort, this copies the file in CUDASIM_DUMP.
#include "driver.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static char *source, *target, *trigger;
static bool on_exception;

static char *copy_of(const char *variable)
{
    const char *value = getenv(variable);
    return value ? strdup(value) : NULL;
}

// The file exists, and is incomplete, for as long as the dump takes.
static _Noreturn void write_and_abort(void)
{
    int from = open(source, O_RDONLY), to = open(target, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (from < 0 || to < 0)
        die("cannot copy %s to %s", source, target);
    nanosleep(&(struct timespec){(time_t)(settings.dump_time / SECOND), (long)(settings.dump_time % SECOND)},
              NULL);
    while (sendfile(to, from, NULL, INT32_MAX) > 0)
        continue;
    if (trigger)
        unlink(trigger);
    abort();
}

static void *await_trigger(void *unused)
{
    char byte;
    if (read(open(trigger, O_RDWR | O_CLOEXEC), &byte, 1) == 1 && source)
        write_and_abort();
    return unused;
}

static void *dump_later(void *unused)
{
    (void)unused;
    usleep(settings.dump_delay / 1000);
    write_and_abort();
}

static void start_thread(void *(*run)(void *))
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run, NULL) != 0)
        die("cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void dump_start(void)
{
    source = copy_of("CUDASIM_DUMP");
    target = copy_of("CUDA_COREDUMP_FILE");
    on_exception = source && target && getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION");
    trigger = target && getenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP") ? copy_of("CUDA_COREDUMP_PIPE") : NULL;
    if (trigger && mkfifo(trigger, 0640) == 0) {
        start_thread(await_trigger);
        // A writer is refused until the thread has opened its end, and this one waits for that.
        close(open(trigger, O_WRONLY | O_CLOEXEC));
    }
}

bool dump_fault(void)
{
    if (on_exception && !settings.dump_delay)
        write_and_abort();
    bool hidden = on_exception && settings.dump_hides_fault;
    if (on_exception)
        start_thread(dump_later);
    on_exception = false;
    return hidden;
}
