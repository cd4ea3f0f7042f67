/* stuck-kernel, stuck-call, slow-progress and recovered: a timeout for each stream and each call. */
#include "diagnose/families.h"

#include "diagnose/suppressions.h"
#include "diagnose/suspects.h"
#include "model/waits.h"

/* The counters arrive in batches, ten times a second. */
#define MOVING_LEAST (300 * MILLISECOND)
#define MOVING_MOST (5 * SECOND)

enum { WAITERS_SHOWN = 16 };

enum stage { WATCHED, SLOW, STUCK, EXCUSED };

/* A call from when it is first seen, or a stream's oldest work from when its time is up. */
struct stall {
    struct stall_key {
        uint64_t owner, which; /* a thread and when its call began, or a stream and a position */
        uint64_t is_stream;
    } key;
    enum stage stage;
    uint64_t began, quiet_since;
    bool present;
    struct stall_key listed_with; /* the stall whose report has only mentioned it, if `is_stream` */
    json_t *subject;              /* if it was reported */
    UT_hash_handle hh;
};

static struct stall *find_stall(const struct diagnosis *diagnosis, struct stall_key key)
{
    struct stall *stall;
    HASH_FIND(hh, diagnosis->stalls, &key, sizeof key, stall);
    return stall;
}

static struct stall *stall_for(struct diagnosis *diagnosis, struct stall_key key, uint64_t began)
{
    struct stall *stall = find_stall(diagnosis, key);
    if (!stall) {
        stall = NEW(struct stall);
        *stall = (struct stall){.key = key, .began = began, .quiet_since = began};
        HASH_ADD(hh, diagnosis->stalls, key, sizeof key, stall);
    }
    stall->present = true;
    return stall;
}

static struct stall_key key_of(const struct stream *stream)
{
    return (struct stall_key){stream->id, stream->queue->event.position, true};
}

static bool is_due(const struct diagnosis *diagnosis, struct stall *stall)
{
    uint64_t moved = diagnosis->model->ledger.pages.last_moved;
    if (stall->stage == SLOW && moved > stall->quiet_since)
        stall->quiet_since = moved;
    return stall->stage < STUCK &&
           model_running_time(diagnosis->model, stall->quiet_since) >= diagnosis->options->timeout;
}

static bool pages_are_moving(const struct diagnosis *diagnosis)
{
    uint64_t moved = diagnosis->model->ledger.pages.last_moved, window = diagnosis->options->timeout / 2;
    window = window < MOVING_LEAST ? MOVING_LEAST : window > MOVING_MOST ? MOVING_MOST : window;
    return moved && model_running_time(diagnosis->model, moved) < window;
}

static bool is_suppressed(struct diagnosis *diagnosis, enum finding_kind kind, json_t *subject)
{
    bool suppressed = suppressions_match(diagnosis->suppressions, finding_names[kind], subject);
    diagnosis->suppressed += suppressed;
    return suppressed;
}

static json_t *begin_stall(struct diagnosis *diagnosis, struct stall *stall, enum finding_kind kind,
                           json_t *subject)
{
    json_t *finding = begin_finding(diagnosis, kind, subject, true);
    put_seconds(finding, "seconds", model_running_time(diagnosis->model, stall->began));
    put_flag(finding, "lazy_loading", diagnosis->model->lazy_loading);
    put_flag(finding, "device_dump", diagnosis->model->watching[TOPIC_DEVICE_DUMP]);
    stall->stage = kind == FINDING_slow_progress ? SLOW : STUCK;
    stall->quiet_since = diagnosis->model->now;
    stall->listed_with = (struct stall_key){0};
    return finding;
}

static void finish_stall(struct diagnosis *diagnosis, struct stall *stall, json_t *finding)
{
    json_t *subject = json_incref(get(finding, "subject"));
    json_decref(stall->subject);
    stall->subject = NULL;
    if (stall->stage == STUCK && diagnosis->options->on_hang != ON_HANG_REPORT)
        put_text(finding, "action", diagnosis->options->on_hang == ON_HANG_ABORT ? "abort" : "kill");
    if (!submit(diagnosis, finding)) {
        json_decref(subject);
        return;
    }
    stall->subject = subject;
    diagnosis->hang_reported |= stall->stage == STUCK;
}

static void put_page_movement(const struct diagnosis *diagnosis, json_t *finding)
{
    const struct pages *pages = &diagnosis->model->ledger.pages;
    put_text(finding, "cause", "pages");
    put_number(finding, "bytes_per_second", (int64_t)pages_rate(pages, diagnosis->model->now));
    put(finding, "counters", describe_counters(pages->totals));
}

static bool call_waits_behind(const struct model *model, const struct open_call *call,
                              const struct stream *root)
{
    EACH (stream, model->streams.by_id)
        if (waits_call_on(&model->streams, call, stream) && waits_root(&model->streams, stream) == root)
            return true;
    return false;
}

static void put_waiters(const struct model *model, json_t *finding, const struct stream *root)
{
    json_t *calls = json_array(), *streams = json_array();
    for (const struct open_call *call = model->calls; call < model->calls + model->call_count; call++) {
        /* A launch caught in passing is not waiting. */
        bool lingers = model_running_time(model, call->began) > 20 * MILLISECOND;
        if (lingers && json_array_size(calls) < WAITERS_SHOWN && call_waits_behind(model, call, root))
            json_array_append_new(calls, describe_call(model, call, FULL));
    }
    EACH (stream, model->streams.by_id) {
        if (stream == root || !stream->queue || json_array_size(streams) == WAITERS_SHOWN ||
            waits_root(&model->streams, stream) != root)
            continue;
        const struct work *first = stream->queue;
        while (first->next && !first->launch)
            first = first->next;
        json_array_append_new(streams, describe_work(model, first, FULL));
    }
    put(finding, "waiting_calls", calls);
    put(finding, "waiting_streams", streams);
    put_number(finding, "queued_behind", (int64_t)root->queued - 1);
}

static bool is_root(const struct model *model, struct stream *stream)
{
    return stream_known_busy(stream) && waits_root(&model->streams, stream) == stream;
}

static bool is_declared(const struct model *model, const struct work *work)
{
    for (const struct work *inner = work->graph ? work->graph->kernels : NULL; inner; inner = inner->next)
        if (is_declared(model, inner))
            return true;
    return work->event.flags & WORK_DECLARED || kernels_declared(&model->kernels, work->kernel);
}

/* Any of the works that the stream may be at can excuse it. */
static bool is_excused(struct diagnosis *diagnosis, const struct stream *stream)
{
    bool excused = false;
    for (const struct work *work = stream->queue, *end = waits_last_suspect(stream)->next;
         work != end && !excused; work = work->next) {
        json_t *subject = diagnosis->suppressions ? describe_work(diagnosis->model, work, FULL) : NULL;
        excused =
            is_declared(diagnosis->model, work) || is_suppressed(diagnosis, FINDING_stuck_kernel, subject);
        json_decref(subject);
    }
    return excused;
}

/* Work on another stream of the device may be stuck too, or only waiting for room: nothing tells the two
 * apart. */
static bool put_other_stalls(struct diagnosis *diagnosis, json_t *finding, const struct stream *root,
                             enum stage stage)
{
    struct model *model = diagnosis->model;
    json_t *others = json_array();
    bool earlier = false;
    EACH (stream, model->streams.by_id) {
        if (stream == root || stream->device != root->device || !is_root(model, stream) ||
            model_running_time(model, stream_since(stream)) < diagnosis->options->timeout / 2)
            continue;
        struct stall *stall = stall_for(diagnosis, key_of(stream), stream_since(stream));
        if (stall->stage == WATCHED) {
            stall->stage = is_excused(diagnosis, stream) ? EXCUSED : stage;
            stall->listed_with = key_of(root);
        }
        if (stall->stage == EXCUSED)
            continue;
        earlier |= stream_since(stream) < stream_since(root) + MILLISECOND;
        if (json_array_size(others) < WAITERS_SHOWN)
            json_array_append_new(others, describe_work(model, stream->queue, FULL));
    }
    put_list(finding, "also_stalled", others);
    return earlier;
}

static bool add_racers(const struct model *model, json_t *finding, const struct stream *root)
{
    bool raced = false;
    EACH (stream, model->streams.by_id) {
        if (stream == root || !stream->queue || !waits_order_in_doubt(stream, root))
            continue;
        add_candidate(finding, model, stream->queue);
        raced = true;
    }
    return raced;
}

static void report_stream(struct diagnosis *diagnosis, struct stall *stall, const struct stream *stream)
{
    const struct model *model = diagnosis->model;
    const struct work *last = waits_last_suspect(stream), *subject = likeliest_to_stall(stream);
    bool slow = pages_are_moving(diagnosis), hidden = stream_may_hide_work(model, stream);
    json_t *finding = begin_stall(diagnosis, stall, slow ? FINDING_slow_progress : FINDING_stuck_kernel,
                                  describe_work(model, subject, FULL));
    for (const struct work *work = stream->queue; work != last->next; work = work->next)
        if (work != subject)
            add_candidate(finding, model, work);
    bool raced = add_racers(model, finding, stream);
    bool crowded = put_other_stalls(diagnosis, finding, stream, stall->stage);
    put(finding, "certain", json_boolean(last == stream->queue && !hidden && !raced && !crowded));
    put_flag(finding, "unseen_work", hidden);
    put_waiters(model, finding, stream);
    if (slow)
        put_page_movement(diagnosis, finding);
    put(finding, "threads", diagnosis->surroundings.threads(diagnosis->surroundings.data));
    finish_stall(diagnosis, stall, finding);
}

/* Once the stall that it was listed with is over, it has had room to run, and its time starts again. */
static void keep_watching(const struct diagnosis *diagnosis, struct stall *stall)
{
    stall->present = true;
    if (!stall->listed_with.is_stream || stall->stage == EXCUSED || find_stall(diagnosis, stall->listed_with))
        return;
    stall->listed_with = (struct stall_key){0};
    stall->stage = WATCHED;
    stall->quiet_since = diagnosis->model->now;
}

static void check_streams(struct diagnosis *diagnosis)
{
    struct model *model = diagnosis->model;
    struct stream *longest = NULL;
    EACH (stream, model->streams.by_id) {
        struct stall *stall = stream->queue ? find_stall(diagnosis, key_of(stream)) : NULL;
        if (stall)
            keep_watching(diagnosis, stall);
        if (!stream_known_busy(stream))
            continue;
        if (!is_root(model, stream))
            stream->held = model->now;
        else if (model_progress_known(model) &&
                 model_running_time(model, stream_since(stream)) >= diagnosis->options->timeout &&
                 is_due(diagnosis, stall_for(diagnosis, key_of(stream), stream_since(stream))) &&
                 (!longest || stream_since(stream) < stream_since(longest)))
            longest = stream;
    }
    /* Only a poll made after the time was up shows that the work did not finish in it. */
    if (!longest || model->now > model->polled + 100 * MILLISECOND)
        return;
    struct stall *stall = find_stall(diagnosis, key_of(longest));
    if (is_excused(diagnosis, longest))
        stall->stage = EXCUSED;
    else
        report_stream(diagnosis, stall, longest);
}

/* Declared work excuses a call even when the poller is silent. */
static bool is_explained(const struct model *model, const struct open_call *call)
{
    EACH (stream, model->streams.by_id) {
        if (!waits_call_on(&model->streams, call, stream))
            continue;
        const struct stream *root = waits_root(&model->streams, stream);
        if ((model_progress_known(model) && stream_known_busy(root)) || is_declared(model, root->queue))
            return true;
    }
    return false;
}

/* Suppressed work excuses a call too, when the poller is silent or the launch itself waits for its kernel. */
static bool waits_for_excused(struct diagnosis *diagnosis, const struct open_call *call, json_t *subject)
{
    const struct model *model = diagnosis->model;
    if (model->launches_block && call_rows[call->row].family == FAMILY_LAUNCH)
        return is_suppressed(diagnosis, FINDING_stuck_kernel, subject);
    EACH (stream, model->streams.by_id)
        if (waits_call_on(&model->streams, call, stream) &&
            is_excused(diagnosis, waits_root(&model->streams, stream)))
            return true;
    return false;
}

static bool is_compiling(struct diagnosis *diagnosis, const struct open_call *call, json_t *subject,
                         json_t *threads)
{
    if (!get_flag(subject, "loads") && !get_flag(subject, "first_launch") && call->row)
        return false;
    EACH (stream, diagnosis->model->streams.by_id)
        if (stream_known_busy(stream) && waits_call_on(&diagnosis->model->streams, call, stream))
            return false;
    bool busy = false;
    EACH_ITEM (thread, threads)
        busy |= get_number(thread, "thread") == call->thread && get_flag(thread, "busy");
    return busy && diagnosis->surroundings.ptx_compiler_loaded(diagnosis->surroundings.data);
}

static void put_unfinished(const struct model *model, json_t *finding, const struct open_call *call)
{
    json_t *unfinished = json_array();
    EACH (stream, model->streams.by_id)
        if (json_array_size(unfinished) < WAITERS_SHOWN && waits_call_on(&model->streams, call, stream))
            json_array_append_new(unfinished, describe_work(model, stream->queue, FULL));
    put_list(finding, "unfinished", unfinished);
    put_flag(finding, "launch_blocking",
             model->launches_block && call_rows[call->row].family == FAMILY_LAUNCH);
    put_flag(finding, "unseen_work",
             model->streams.unseen &&
                 call_rows[call->row].flags & (WAITS_STREAM | WAITS_EVENT | WAITS_CONTEXT));
}

static void report_call(struct diagnosis *diagnosis, struct stall *stall, const struct open_call *call,
                        json_t *threads)
{
    json_t *subject = describe_call(diagnosis->model, call, FULL);
    bool moving = pages_are_moving(diagnosis),
         compiling = !moving && is_compiling(diagnosis, call, subject, threads);
    bool declared =
        call_rows[call->row].family == FAMILY_LAUNCH &&
        kernels_declared(&diagnosis->model->kernels, kernels_find(&diagnosis->model->kernels, call->object));
    if (declared || is_suppressed(diagnosis, FINDING_stuck_call, subject))
        stall->stage = EXCUSED;
    if (stall->stage == EXCUSED || (stall->stage == SLOW && compiling) ||
        waits_for_excused(diagnosis, call, subject)) {
        stall->quiet_since = diagnosis->model->now;
        json_decref(subject);
        return;
    }
    json_t *finding = begin_stall(diagnosis, stall,
                                  moving || compiling ? FINDING_slow_progress : FINDING_stuck_call, subject);
    if (moving)
        put_page_movement(diagnosis, finding);
    if (compiling)
        put_text(finding, "cause", "ptx");
    put_unfinished(diagnosis->model, finding, call);
    put(finding, "threads", json_incref(threads));
    finish_stall(diagnosis, stall, finding);
}

static void check_calls(struct diagnosis *diagnosis)
{
    const struct model *model = diagnosis->model;
    json_t *threads = NULL;
    for (const struct open_call *call = model->calls; call < model->calls + model->call_count; call++) {
        if (call->flags & SLOT_DECLARED)
            continue;
        struct stall *stall =
            stall_for(diagnosis, (struct stall_key){call->thread, call->began, false}, call->began);
        /* A poller that has fallen silent explained the call only up to its last poll. */
        if (is_explained(model, call))
            stall->quiet_since =
                model_progress_known(model) && model->polled > call->began ? model->polled : model->now;
        else if (is_due(diagnosis, stall))
            report_call(diagnosis, stall, call,
                        threads ? threads
                                : (threads = diagnosis->surroundings.threads(diagnosis->surroundings.data)));
    }
    json_decref(threads);
}

static void free_stall(struct stall *stall)
{
    json_decref(stall->subject);
    free(stall);
}

/* Work that went with its context did not finish. */
static void note_ends(struct diagnosis *diagnosis)
{
    struct stall *stall, *next;
    HASH_ITER (hh, diagnosis->stalls, stall, next) {
        if (stall->present) {
            stall->present = false;
            continue;
        }
        const struct stream *stream =
            stall->key.is_stream ? streams_find(&diagnosis->model->streams, stall->key.owner) : NULL;
        if (stall->subject && (!stall->key.is_stream || (stream && stream->finished >= stall->key.which))) {
            json_t *finding = begin_finding(diagnosis, FINDING_recovered, json_incref(stall->subject), true);
            put_seconds(finding, "seconds", model_running_time(diagnosis->model, stall->began));
            submit(diagnosis, finding);
        }
        HASH_DEL(diagnosis->stalls,
                 stall); /* NOLINT(clang-analyzer-unix.Malloc): it cannot follow uthash's links */
        free_stall(stall);
    }
}

void stalls_check(struct diagnosis *diagnosis)
{
    if (!diagnosis->options->timeout)
        return;
    check_streams(diagnosis);
    check_calls(diagnosis);
    note_ends(diagnosis);
}

void stalls_free(struct diagnosis *diagnosis)
{
    RELEASE_TABLE(diagnosis->stalls, free_stall);
}
