/* The words for stalls. A healthy persistent kernel looks like a hang, so nothing here says "hung". */
#include "render/draft.h"

#include <string.h>

static bool runs_kernels(const json_t *work)
{
    return get_is(work, kind, "kernel") || get_is(work, kind, "graph");
}

/* Such a kernel can be waiting for the host. */
static bool has_host_memory(const json_t *work)
{
    EACH_ITEM (argument, get(work, arguments)) {
        const json_t *block = get(argument, allocation);
        if (get_is(block, memory, "pinned") || get_is(block, memory, "registered") ||
            get_is(block, memory, "managed"))
            return true;
    }
    return false;
}

static bool waits_to_load(const json_t *finding, const json_t *call, const json_t *work)
{
    return runs_kernels(work) &&
           ((get_flag(call, first_launch) && get_flag(finding, lazy_loading)) || get_flag(call, loads));
}

static void say_load_remedy(struct draft *draft, const json_t *finding, const json_t *call)
{
    /* A module that the program loads itself waits under eager loading too (CUDA 13.0). */
    bool lazy = get_flag(finding, lazy_loading) && !strstr(get_text(call, call), "Load");
    say(draft, "%s, and that can wait for running kernels%s.",
        get_flag(call, first_launch) ? "A kernel's first launch loads its code"
                                     : "That call loads device code",
        lazy ? " under lazy loading" : "");
    SET(draft->next, "if the running kernel depends on this one, %s.",
        lazy ? "set CUDA_MODULE_LOADING=EAGER, or load each kernel beforehand"
             : "launch or load each kernel once beforehand");
}

/* The launch returns at once, and it is the kernel that waits for its code (CUDA 13.0). */
static void say_unloaded(struct draft *draft, const json_t *finding)
{
    EACH_ITEM (work, get(finding, also_stalled)) {
        if (!get_flag(finding, lazy_loading) || !get(work, history) ||
            get_number(get(work, history), finished) || !runs_kernels(get(finding, subject)) ||
            get_is(work, signature, get_text(get(finding, subject), signature)) ||
            get_number(work, launch) < get_number(get(finding, subject), launch))
            continue;
        say(draft,
            "Hint: %s has never run before. Under lazy loading, a kernel's first launch waits for running "
            "kernels,\n  unless it was loaded beforehand.",
            work_name(work));
        SET(draft->next, "if the running kernel depends on that one, set CUDA_MODULE_LOADING=EAGER, or load "
                         "each kernel beforehand.");
        return;
    }
}

static void say_unasked_wait(struct draft *draft, const json_t *finding, const json_t *call)
{
    const json_t *work = get(finding, subject);
    say(draft,
        "%s waits for work on every stream. If %s needs something that this thread does later,\n  neither "
        "can go on.",
        get_text(call, call), work_name(work));
    if (has_host_memory(work) || get_is(work, kind, "host-function") || get_is(work, kind, "value-wait"))
        SET(draft->next, "if it waits for that thread, move the %s at %s: before it is %s, or after it ends.",
            get_text(call, call), site_place(call), work_verb(work));
}

static void say_waiters(struct draft *draft, const json_t *finding)
{
    size_t shown = 0;
    EACH_ITEM (call, get(finding, waiting_calls)) {
        if (shown == draft_room(draft, 3))
            break;
        shown++;
        say(draft, "Thread %lld has waited behind it for %s in %s, called at %s.",
            (long long)get_number(call, thread), seconds_text(get_real(call, seconds)), call_title(call),
            site_text(call));
        if (draft->full)
            say_stack(draft, call);
        if (waits_to_load(finding, call, get(finding, subject)))
            say_load_remedy(draft, finding, call);
        else if (get_flag(call, waits_unasked))
            say_unasked_wait(draft, finding, call);
    }
    say_rest(draft, (int64_t)json_array_size(get(finding, waiting_calls)), shown);
    if (get_number(finding, queued_behind))
        say(draft, "Queued behind it on its stream: %s.",
            plural(get_number(finding, queued_behind), "operation"));
    say_works(draft, "Waiting for it on other streams, and not started:", get(finding, waiting_streams), 0);
}

static int64_t volume(const json_t *sides)
{
    uint64_t product = 1;
    EACH_ITEM (side, sides)
        product *= json_integer_value(side);
    return (int64_t)product;
}

static void say_kernel_hints(struct draft *draft, const json_t *work)
{
    const json_t *history = get(work, history);
    int64_t blocks = volume(get(work, grid)), resident = get_number(work, resident_blocks);
    if (get_number(history, finished))
        say(draft, "It has finished %s before, in %s%s.", plural(get_number(history, finished), "time"),
            get_real(history, mean_seconds) < 0.001 ? "" : "about ",
            seconds_text(get_real(history, mean_seconds)));
    else if (history)
        say(draft, "It has never finished before.");
    /* Most kernels have more blocks than fit. One from a package, or that has finished with as many, needs no
     * room for all at once. */
    if (resident && blocks > resident && get_number(history, most_blocks) <= resident &&
        !get(work, kernel_from))
        say(draft,
            "Hint: it has %s, and only %s fit on the GPU at once. If blocks wait for each other, that never "
            "ends.",
            plural(blocks, "block"), count_text(resident));
}

static const json_t *thread_that(const json_t *finding, const char *flag)
{
    EACH_ITEM (thread, get(finding, threads))
        if (json_flag_at(thread, flag))
            return thread;
    return NULL;
}

/* CUDA runs callbacks on a thread of its own, which has the program's name (CUDA 13.0). */
static bool is_foreign_to_python(const json_t *thread)
{
    const json_t *stack = get(thread, stack), *outermost = json_array_get(stack, json_array_size(stack) - 1);
    return !get_flag(outermost, python) || !get_is(outermost, function, "_bootstrap");
}

static void say_gil(struct draft *draft, const json_t *finding)
{
    const json_t *holder = thread_that(finding, KEY(holds_gil)), *call = waiting_call_of(finding, holder);
    if (!holder || !get_is(get(finding, subject), kind, "host-function"))
        return;
    EACH_ITEM (thread, get(finding, threads)) {
        if (!get_flag(thread, waits_for_gil) || thread_index == 0 || !is_foreign_to_python(thread))
            continue;
        say(draft, "The callback is probably thread %lld. It needs the GIL, which thread %lld holds%s.",
            (long long)get_number(thread, thread), (long long)get_number(holder, thread),
            call ? words(" while it waits in %s", get_text(call, call)) : "");
        if (call)
            SET(draft->next, "release the GIL around the %s at %s, or keep Python out of the callback.",
                get_text(call, call), site_place(call));
        else
            SET(draft->next, "release the GIL where that thread is, or keep Python out of the callback.");
        return;
    }
}

static void say_spinner(struct draft *draft, const json_t *finding)
{
    if (json_array_size(get(finding, waiting_calls)) || !has_host_memory(get(finding, subject)))
        return;
    EACH_ITEM (thread, get(finding, threads)) {
        if (!get_flag(thread, busy) || !get_flag(get(thread, site), user))
            continue;
        SET(draft->next,
            "the kernel was given memory that the host can write. See whether it and the thread at %s\n"
            "        are each waiting for the other.",
            site_place(thread));
        return;
    }
}

static void say_recoveries(struct draft *draft, const json_t *finding)
{
    if (get(finding, recoveries))
        say(draft, "It has passed the timeout here %s before and then finished, in %s at the most.",
            plural(get_number(finding, recoveries), "time"),
            seconds_text(get_real(finding, longest_seconds)));
}

static void say_stalled_work(struct draft *draft, const json_t *finding)
{
    const json_t *work = get(finding, subject), *block = get(work, allocation);
    say_work(draft, get_flag(finding, certain) ? "Unfinished" : "Likeliest", work);
    say_arguments(draft, work, false);
    say_graph(draft, get(work, graph));
    say_kernel_hints(draft, work);
    say_recoveries(draft, finding);
    if (block)
        say(draft, "It moves %s, allocated at %s.", block_title(block), site_place(block));
    if (get(work, target_bytes) && get_number(work, size) > get_number(work, target_bytes))
        say(draft, "That is more than GPU %lld holds (%s), so it evicts its own pages as it goes.",
            (long long)get_number(work, target), bytes_text(get_number(work, target_bytes)));
    say_works(draft, "The stream may be at one of these instead:", get(finding, candidates),
              get_number(finding, candidate_count));
    say_works(draft, "Also unfinished on this GPU (one may just be waiting for room that the other holds):",
              get(finding, also_stalled), 0);
    say_unloaded(draft, finding);
    if (get_flag(finding, unseen_work))
        say(draft, "Work that was not recorded may be ahead of it.");
    say_gap(draft);
    say_waiters(draft, finding);
    say_threads(draft, finding, 0);
    say_gil(draft, finding);
    say_spinner(draft, finding);
}

static void say_stalled_call(struct draft *draft, const json_t *finding)
{
    const json_t *call = get(finding, subject);
    say(draft, "Thread %lld called it from", (long long)get_number(call, thread));
    say_stack(draft, call);
    if (get(call, driver_call) && !get_is(call, driver_call, get_text(call, call)))
        say(draft, "It is in the driver's %s.", get_text(call, driver_call));
    EACH_ITEM (thread, get(finding, threads))
        if (get_number(thread, thread) == get_number(call, thread))
            say(draft, "The thread %s.", thread_text(thread));
    say_recoveries(draft, finding);
    say_threads(draft, finding, get_number(call, thread));
}

static void say_action(struct draft *draft, const json_t *finding)
{
    if (get(finding, action))
        say(draft, "GPUSHIM_ON_HANG=%s: ending the program.", get_text(finding, action));
}

static const char *advice_for(const json_t *finding, const json_t *work)
{
    if (get_is(work, kind, "host-function"))
        return "a callback holds up its stream until it returns; look for a lock or a wait in it.";
    if (get_is(work, kind, "prefetch") && !get_flag(finding, fits))
        return "prefetch no more than fits on the device at a time.";
    if (strstr(get_text(work, kind), "wait"))
        return "find what should have released this wait.";
    if (get(work, collective))
        return "a collective waits for the other ranks. `gpushim report` on all their logs shows where each "
               "is.";
    if (!runs_kernels(work))
        return "look for other users of the GPU in nvidia-smi. If it is meant to take long, raise "
               "GPUSHIM_TIMEOUT.";
    if (get_flag(finding, device_dump) && get(finding, action))
        return "the GPU's core dump follows, and shows where its threads are.";
    if (stalled_graph_advice(work))
        return stalled_graph_advice(work);
    if (!get(work, name))
        return "if it is meant to run long, raise GPUSHIM_TIMEOUT or declare it with gpushim.h.";
    if (get(work, kernel_from))
        return words(
            "the kernel comes with %s, so check the sizes that it was given, and who else uses the GPU.\n"
            "        If it is meant to run long, raise GPUSHIM_TIMEOUT.",
            get_text(work, kernel_from));
    return words("%sGPUSHIM_ON_HANG=kill shows where its threads are. If it is meant to run long,\n"
                 "        %sput stuck-kernel:%s in a GPUSHIM_SUPPRESSIONS file.",
                 get_flag(finding, device_dump) ? "" : "GPUSHIM_DEVICE_DUMP=on ",
                 get_flag(get(work, site), python) ? "" : "declare it with gpushim.h, or ",
                 get_text(work, name));
}

void say_stuck_kernel(struct draft *draft, const json_t *finding)
{
    const json_t *work = get(finding, subject);
    const char *time = seconds_text(get_real(finding, seconds));
    if (get_flag(finding, certain)) {
        SET(draft->headline, "%s has not finished in %s%s", work_name(work), time, device_text(work));
        SET(draft->sentence, "%s has not finished in %s, %s at %s", work_name(work), time, work_verb(work),
            site_text(work));
    } else {
        SET(draft->headline, "work%s has not finished in %s; it is probably %s", device_text(work), time,
            work_name(work));
        SET(draft->sentence, "work has not finished in %s, probably %s, %s at %s", time, work_name(work),
            work_verb(work), site_text(work));
    }
    SET(draft->next, "%s", advice_for(finding, work));
    say_stalled_work(draft, finding);
    say_managed_evidence(draft, finding);
    say_action(draft, finding);
}

void say_stuck_call(struct draft *draft, const json_t *finding)
{
    const json_t *call = get(finding, subject), *unfinished = get(finding, unfinished);
    SET(draft->headline, "%s has not returned in %s", call_title(call),
        seconds_text(get_real(finding, seconds)));
    SET(draft->sentence, "%s has not returned in %s, called at %s", call_title(call),
        seconds_text(get_real(finding, seconds)), site_text(call));
    SET(draft->next, "look for Xid messages in dmesg, and for other users of the GPU in nvidia-smi.%s",
        get_is(call, memory, "managed") ? "\n        GPUSHIM_MANAGED_LIMIT caps managed memory." : "");
    say_stalled_call(draft, finding);
    say_gap(draft);
    if (get_flag(finding, launch_blocking)) {
        say(draft, "CUDA_LAUNCH_BLOCKING=1 makes a launch wait for its kernel, so the kernel is probably the "
                   "cause.");
        SET(draft->next, "run without CUDA_LAUNCH_BLOCKING for a report on the kernel itself.");
    } else if (unfinished) {
        say_works(draft,
                  "Progress is unknown. It may be waiting for this work, which was last seen unfinished:",
                  unfinished, 0);
        SET(draft->next, "start with that work; the call may be sound.");
        if (waits_to_load(finding, call, json_array_get(unfinished, 0)))
            say_load_remedy(draft, finding, call);
    } else if (get_flag(finding, unseen_work)) {
        say(draft, "It may be waiting for work that was not recorded.");
        SET(draft->next, "start with the work that the program queued before this call.");
    } else {
        say(draft, "No queued work explains the wait.");
    }
    say_managed_evidence(draft, finding);
    say_action(draft, finding);
}

void say_host_stall(struct draft *draft, const json_t *finding)
{
    const json_t *last = get(finding, subject), *placed = most_telling_thread(get(finding, threads));
    SET(draft->headline, "no CUDA activity for %s", seconds_text(get_real(finding, seconds)));
    SET(draft->sentence, "%.1000s%s", draft->headline,
        placed ? words("; thread %lld is at %s", (long long)get_number(placed, thread), site_text(placed))
        : get(last, call) ? words(", after %s at %s", get_text(last, call), site_text(last))
                          : "");
    say(draft, "No call is open, and no work is known to be unfinished.%s",
        get(last, call) ? words(" The last was %s at %s.", get_text(last, call), site_text(last)) : "");
    say_recoveries(draft, finding);
    say_gap(draft);
    say_whereabouts(draft, finding, true);
    SET(draft->next, "%s If the pause is normal, raise GPUSHIM_IDLE_TIMEOUT.",
        placed ? words("see what %s waits for.", site_place(placed))
        : get(finding, action) || get(finding, unreadable)
            ? "read on from the last call."
            : "`gpushim status --stacks PID` shows every thread's line.");
    say_action(draft, finding);
}

static const char *advice_for_slowness(const json_t *finding)
{
    const json_t *subject = get(finding, subject);
    if (!get_is(finding, cause, "ptx"))
        return page_movement_advice(finding);
    return words("%s, or keep the driver's cache (CUDA_CACHE_PATH, CUDA_CACHE_MAXSIZE).",
                 get(subject, kernel_from) || get_flag(get(subject, site), python)
                     ? "install a build that has code for this GPU"
                     : "build for this GPU (nvcc -arch=native)");
}

void say_slow_progress(struct draft *draft, const json_t *finding)
{
    const json_t *subject = get(finding, subject);
    bool is_work = get(subject, kind), ptx = get_is(finding, cause, "ptx");
    SET(draft->headline, "%s has taken %s, but %s", is_work ? work_name(subject) : call_title(subject),
        seconds_text(get_real(finding, seconds)),
        ptx ? "the driver is busy compiling PTX" : page_movement_text(finding));
    SET(draft->sentence, "%.1000s, %s at %s", draft->headline, is_work ? work_verb(subject) : "called",
        site_text(subject));
    SET(draft->next, "%s", advice_for_slowness(finding));
    (is_work ? say_stalled_work : say_stalled_call)(draft, finding);
    say_managed_evidence(draft, finding);
    say_counters(draft, "", get(finding, counters));
}

void say_recovered(struct draft *draft, const json_t *finding)
{
    const json_t *subject = get(finding, subject);
    bool is_work = get(subject, kind);
    if (get_flag(finding, was_idle)) {
        SET(draft->headline, "CUDA is in use again after %s", seconds_text(get_real(finding, seconds)));
        SET(draft->sentence, "%.1000s", draft->headline);
        return;
    }
    SET(draft->headline, "%s %s after %s", is_work ? work_name(subject) : call_title(subject),
        get(finding, retry) ? "failed, and a retry succeeded"
        : is_work           ? "finished"
                            : "returned",
        seconds_text(get_real(finding, seconds)));
    SET(draft->sentence, "%.1000s, %s at %s", draft->headline, is_work ? work_verb(subject) : "called",
        site_text(subject));
}
