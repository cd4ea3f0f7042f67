/* Answers the monitor's questions in the record's window, and ends when none can be expected. */
#include "preload/cuda/faults/reader.h"

#include "preload/core/queue.h"
#include "preload/core/thread.h"
#include "preload/cuda/faults/listener.h"
#include "preload/cuda/managed/paging.h"
#include "preload/cuda/poller.h"

#define LINGER (2 * SECOND)
/* Between its questions about a fault, the monitor may wait for NVML or read large symbol tables. */
#define FAULT_LINGER (10 * SECOND)
#define LOOK_PERIOD (SECOND / 2)

static atomic_bool running;
static _Atomic uint64_t last_answer, last_fault;

static bool is_within(uint64_t time, uint64_t duration)
{
    return time && clock_now() < time + duration;
}

static bool needed(void)
{
    return session.state == SESSION_WATCHING &&
           (poller_active() || is_within(last_answer, LINGER) || is_within(last_fault, FAULT_LINGER));
}

static void copy(struct memory_window *reading)
{
    uint64_t size = reading->size;
    queue_monitor_is_reading();
    reading->copied = (reading->side == ON_HOST ? listener_read_host : listener_read_device)(
        reading->address, reading->window, size < READING_WINDOW ? size : READING_WINDOW);
}

static void answer(struct memory_window *reading, uint32_t question)
{
    if (reading->side == FLUSH_PAGING)
        paging_flush();
    else
        copy(reading);
    reading->answered = question;
    syscall(SYS_futex, &reading->answered, FUTEX_WAKE, 1, NULL, NULL, 0);
    last_answer = clock_now();
}

/* A waker that came just before `running` was cleared is seen by the last look. */
static void *serve(void *unused)
{
    struct memory_window *reading = &record->reading;
    do {
        reading->present = true;
        while (needed()) {
            uint32_t question = reading->asked;
            if (question != reading->answered)
                answer(reading, question);
            else
                futex_wait(&reading->asked, question, LOOK_PERIOD);
        }
        reading->present = false;
        running = false;
    } while (needed() && !atomic_exchange(&running, true));
    return unused;
}

void reader_wake(bool after_fault)
{
    struct record *shared = record;
    if (after_fault)
        last_fault = clock_now();
    if (!shared || atomic_exchange(&running, true))
        return;
    shared->reading.present = true;
    if (thread_start(serve, "gpushim-reader"))
        return;
    shared->reading.present = false;
    running = false;
}
