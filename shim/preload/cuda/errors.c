/* Records errors, and holds the program until they are in the log. */
#include "preload/cuda/errors.h"

#include <stdio.h>

#include "preload/core/queue.h"
#include "preload/core/session.h"
#include "preload/core/thread.h"
#include "preload/cuda/faults/assertions.h"
#include "preload/cuda/faults/reader.h"
#include "preload/cuda/kernels.h"
#include "preload/cuda/managed/blocks.h"
#include "preload/cuda/poller.h"
#include "preload/cuda/streams.h"
#include "preload/unwind/backward.h"
#include "preload/unwind/stacks.h"

/* How long the program may wait for failures to be logged: at once, and as a share of its time. */
#define NEW_FAILURES_BURST (2 * SECOND)
#define REPEATS_BURST (20 * MILLISECOND)
enum { WAITING_SHARE = 100, SEEN_LIMIT = 1024 };

static _Atomic unsigned faults_seen;

/* Other threads wait on this lock too, so that none aborts the program ahead of the report. */
static pthread_mutex_t notice_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned faults_noticed;
static uint64_t noticed_at;
static int noticed_result;
static bool echoing;

bool errors_is_fatal(int result)
{
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR ... CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return true;
    default:
        return false;
    }
}

/* The first message is the cause, and later ones only pass the error up. */
static void keep_reason(void *data, CUlogLevel level, char *message, size_t length)
{
    (void)data;
    (void)level;
    if (self.in_driver_call && !self.inside && !self.reason[0] && message)
        snprintf(self.reason, sizeof self.reason, "%.*s", (int)length, message);
}

void errors_start(void)
{
    void *handle;
    bool on = DRIVER(cuLogsRegisterCallback, keep_reason, NULL, (void *)&handle) == CUDA_SUCCESS;
    session_watching(TOPIC_DRIVER_REASONS, on, on ? "" : "they need a driver for CUDA 12.9");
}

void errors_fault_seen(struct context *context, int result, uint64_t good_poll, uint64_t failing_poll)
{
    if (context && !context->faulted)
        context->faulted_at = clock_now();
    if (context && atomic_exchange(&context->faulted, true))
        return;
    reader_wake(true);
    EMIT(FAULT, (&(struct fault_event){good_poll, failing_poll, context ? context->id : 0, result,
                                       context ? context->device : NO_DEVICE}));
    faults_seen++;
}

void errors_context_created(void)
{
    pthread_mutex_lock(&notice_lock);
    echoing = echoing && contexts_any_faulted();
    pthread_mutex_unlock(&notice_lock);
}

uint64_t errors_fatal_count(void)
{
    pthread_mutex_lock(&notice_lock);
    uint64_t count = faults_noticed + record->echoes;
    pthread_mutex_unlock(&notice_lock);
    return count;
}

static bool is_echo(void)
{
    pthread_mutex_lock(&notice_lock);
    bool echo = echoing && faults_seen == faults_noticed && !contexts_any_healthy();
    pthread_mutex_unlock(&notice_lock);
    if (echo && record)
        record->echoes++;
    return echo;
}

/* The context that the call is sure to have failed in. A wait for an event may have been for another GPU. */
static struct context *failed_context(const struct error_event *event)
{
    struct context *context = self.context;
    bool on_event = event->family == FAMILY_SYNC && event->address;
    return context && context->handle && context->id == event->context && !on_event ? context : NULL;
}

/* Each context can fault once. Only the poller knows which one has, unless its work had no mark. */
static bool is_news(const struct error_event *event)
{
    const struct context *context = failed_context(event);
    if (echoing && context && context->faulted && context->faulted_at < noticed_at)
        return false;
    poller_await_round();
    if (!echoing || faults_seen != faults_noticed)
        return true;
    return context && !context->faulted && (event->result != noticed_result || streams_have_tails(context));
}

static void notice(struct error_event *event)
{
    thread_publish(NULL); /* the call has returned, and the wait for its report is none of the driver's */
    pthread_mutex_lock(&notice_lock);
    if (!is_news(event)) {
        record->echoes++;
    } else {
        if (faults_seen == faults_noticed)
            errors_fault_seen(self.context && self.context->handle ? self.context : NULL, event->result, 0,
                              0);
        faults_noticed = faults_seen;
        noticed_at = clock_now();
        noticed_result = event->result;
        echoing = true;
        assertions_await(event->result);
        reader_wake(true);
        EMIT(NOTICED, event);
        queue_flush();
    }
    pthread_mutex_unlock(&notice_lock);
}

/* Any failure may be the program's last act, and in a container the monitor dies with it. A program that
 * probes by failing soon uses up its allowance, and then runs at full speed. */
void errors_await_log(int result)
{
    static _Atomic uint64_t seen[SEEN_LIMIT], paid_off[2];
    uint64_t key = hash_step(hash_step(self.stack, self.call), result), began = clock_now();
    bool repeat = atomic_exchange(&seen[key % SEEN_LIMIT], key) == key;
    uint64_t due = paid_off[repeat] > began ? paid_off[repeat] : began;
    if ((due - began) / WAITING_SHARE > (repeat ? REPEATS_BURST : NEW_FAILURES_BURST))
        return;
    thread_publish(NULL); /* the call has returned, and this wait is none of the driver's */
    queue_flush();
    paid_off[repeat] = due + (clock_now() - began) * WAITING_SHARE;
}

void errors_report(struct error_event *event)
{
    /* At exit the driver shuts down first, so the runtime's own clean-up always fails (CUDA 13.0). */
    bool routine = event->result == CUDA_ERROR_NOT_READY ||
                   (event->result == CUDA_ERROR_DEINITIALIZED && !event->from_runtime);
    if (errors_is_fatal(event->result))
        notice(event);
    else if (!routine && EMIT_TEXT(ERROR, event, self.reason))
        errors_await_log(event->result);
}

static bool matters_in_a_quiet_call(int result)
{
    return errors_is_fatal(result) || result == CUDA_ERROR_NOT_PERMITTED ||
           (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
            result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

static void name_call(uint16_t id)
{
    if (!self.id)
        thread_register();
    self.call = id;
    self.stack = stack_with_backward(stack_capture());
    self.reason[0] = '\0';
}

void errors_collected(uint16_t id, int result)
{
    if (session.pauses || errors_is_fatal(result))
        return;
    name_call(id);
    EMIT(LAST_ERROR, &(struct number_event){result});
    errors_await_log(result);
}

void errors_without_entry(uint16_t id, int result, bool every_error)
{
    if (session.state != SESSION_WATCHING || session.pauses || thread_in_outer_call() ||
        !(every_error || matters_in_a_quiet_call(result)) || (errors_is_fatal(result) && is_echo()))
        return;
    name_call(id);
    bool from_runtime = id >= CALL_RUNTIME_BASE && id < CALL_DRIVER_BASE;
    errors_report(&(struct error_event){.result = result, .device = NO_DEVICE, .from_runtime = from_runtime});
}

/* In any other mode the question could invalidate a capture. */
void errors_ask_memory(size_t *free_bytes, size_t *total_bytes)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (DRIVER(cuThreadExchangeStreamCaptureMode, &mode) == CUDA_SUCCESS) {
        DRIVER(cuMemGetInfo_v2, free_bytes, total_bytes);
        DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    }
}

static struct error_event describe(const struct call *call)
{
    const struct request *request = &call->request;
    struct error_event event = {.address = request->object,
                                .size = request->size,
                                .source = request->source,
                                .addressed = request->addressed,
                                .shape = request->shape,
                                .result = call->result,
                                .device = call->open.device,
                                .context = call->open.context,
                                .family = call->row->family,
                                .kind = request->kind,
                                .refused = call->refused,
                                .work_flags = request->work_flags};
    if (event.family == FAMILY_RETAIN || event.family == FAMILY_CREATE)
        event.device = request->device;
    if (event.family == FAMILY_ALLOCATE && request->properties &&
        request->properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        event.device = request->properties->location.id;
    if (call->kernel) {
        event.kernel = call->kernel->id;
        event.resident = call->kernel->resident;
    }
    if (call->refused) {
        event.free_bytes = managed_live();
        event.total_bytes = managed_limit(call->open.device);
    } else if ((event.family == FAMILY_ALLOCATE || event.result == CUDA_ERROR_OUT_OF_MEMORY) &&
               call->may_call_cuda && call->context && call->context->device == event.device &&
               !errors_is_fatal(call->result)) {
        errors_ask_memory(&event.free_bytes, &event.total_bytes);
    }
    return event;
}

RARE void errors_in_call(const struct call *call)
{
    if (call->row->flags & QUIET) {
        errors_without_entry(call->open.row, call->result, false);
        return;
    }
    self.failure = describe(call);
    self.failed = true;
    if (!call->outermost && !self.in_nccl_call)
        return;
    /* Inside NCCL the failure is this call's own: NCCL may carry on, and has other codes. */
    uint16_t outermost = self.call;
    self.call = call->open.row;
    errors_report(&self.failure);
    self.call = outermost;
    self.reason[0] = '\0';
}
