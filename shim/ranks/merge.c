/* Folds the ranks of a run that have the same story, puts the stories in order, and picks the odd one out. */
#include "ranks/merge.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "log/phrases.h"
#include "ranks/crowding.h"
#include "ranks/deaths.h"
#include "ranks/jobs.h"
#include "ranks/nccl/disagreement.h"
#include "ranks/story.h"

enum { WORLD_LIMIT = 1 << 20, RANGES_SHOWN = 12, STORIES_IN_SUMMARY = 4 };

const char *ranks_text(const json_t *ranks)
{
    char text[RANGES_SHOWN * 48];
    size_t count = json_array_size(ranks), at = 0, used = 0;
    text[0] = '\0';
    for (int range = 0; at < count && range < RANGES_SHOWN; range++) {
        long long first = json_integer_value(json_array_get(ranks, at)), last = first;
        while (++at < count && json_integer_value(json_array_get(ranks, at)) - 1 == last)
            last++;
        used += snprintf(text + used, sizeof text - used, "%s%lld", range ? ", " : "", first);
        if (last > first)
            used += snprintf(text + used, sizeof text - used, "-%lld", last);
    }
    return words("rank%s %s%s", count > 1 ? "s" : "", text,
                 at < count ? words(" and %s more", count_text((int64_t)(count - at))) : "");
}

/* The process that a story is told by: the first to fail, or else the lowest rank. */
static json_t *teller(const json_t *story)
{
    return json_array_get(get(story, processes), 0);
}

static size_t size_of(const json_t *story)
{
    return json_array_size(get(story, processes));
}

static bool is_doing(const json_t *story, const char *what)
{
    return get_is(teller(story), doing, what);
}

static int compare_faults(const json_t *a, const json_t *b)
{
    return COMPARE(get(a, fault_time) ? get_real(a, fault_time) : INFINITY,
                   get(b, fault_time) ? get_real(b, fault_time) : INFINITY);
}

static int by_fault_then_rank(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    int order = compare_faults(a, b);
    return order ? order : COMPARE(get_number(a, rank), get_number(b, rank));
}

static int by_importance(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    const int orders[] = {COMPARE(is_doing(b, "failed"), is_doing(a, "failed")),
                          compare_faults(teller(a), teller(b)),
                          COMPARE(!get(a, ranks), !get(b, ranks)),
                          COMPARE(!get(a, ranks) && !get(a, finding), !get(b, ranks) && !get(b, finding)),
                          COMPARE(is_doing(b, "collective"), is_doing(a, "collective")),
                          COMPARE(size_of(b), size_of(a)),
                          COMPARE(get_number(teller(a), rank), get_number(teller(b), rank))};
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++)
        if (orders[i])
            return orders[i];
    return 0;
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(json_integer_value(*(json_t *const *)left), json_integer_value(*(json_t *const *)right));
}

void sort_ranks(json_t *ranks)
{
    sort_array(ranks, by_value);
}

static const char *subject_text(const json_t *story)
{
    const json_t *process = teller(story);
    if (get(story, ranks))
        return ranks_text(get(story, ranks));
    if (size_of(story) > 1)
        return words("%s %sprocesses", count_text((int64_t)size_of(story)),
                     get(process, child_of_rank) ? "child " : "");
    return words("process %lld%s", (long long)get_number(process, pid),
                 get(process, child_of_rank)
                     ? words(" (a child of rank %lld)", (long long)get_number(process, child_of_rank))
                     : "");
}

static const char *sentence(const json_t *story, bool calm, bool after_count)
{
    const char *phrase = story_phrase(teller(story), (struct telling){size_of(story) > 1, calm, after_count});
    return words("%s %s", subject_text(story), phrase);
}

static void complete_story(json_t *story, bool calm)
{
    json_t *ranks = json_array();
    sort_array(get(story, processes), by_fault_then_rank);
    EACH_ITEM (process, get(story, processes))
        json_array_append(ranks, get(process, rank));
    sort_ranks(ranks);
    put_list(story, ranks, ranks);
    put_text(story, summary, sentence(story, calm, false));
    put(story, finding, json_incref(get(teller(story), finding)));
    put(story, command, json_incref(get(teller(story), command)));
}

/* Ranks in different collectives under one number are a classic cause of a hang, so they do not fold. */
static json_t *fold(const json_t *run, bool calm)
{
    json_t *by_key = json_object(), *stories = json_array();
    EACH_ITEM (process, run) {
        const json_t *at = !calm && get_is(process, doing, "collective") ? get(process, at) : NULL;
        const char *key = words("%d %s %.200s %s", !get(process, rank), site_place(at), get_text(at, name),
                                story_phrase(process, (struct telling){.calm = calm}));
        if (!json_object_get(by_key, key)) {
            json_put(by_key, key, json_pack("{s[]}", "processes"));
            json_array_append(stories, json_object_get(by_key, key));
        }
        json_array_append(get(json_object_get(by_key, key), processes), process);
    }
    json_decref(by_key);
    EACH_ITEM (story, stories)
        complete_story(story, calm);
    sort_array(stories, by_importance);
    return stories;
}

static json_t *summarise(const json_t *stories, bool calm)
{
    json_t *text = json_string("");
    bool counted = false;
    EACH_ITEM (story, stories) {
        json_t *longer =
            story_index < STORIES_IN_SUMMARY
                ? json_sprintf("%s%s%s", json_string_value(text), story_index ? "; " : "",
                               sentence(story, calm, counted && get(story, ranks)))
                : json_sprintf("%s; and %s more", json_string_value(text),
                               count_text((int64_t)(json_array_size(stories) - STORIES_IN_SUMMARY)));
        json_decref(text);
        text = longer;
        counted |= !calm && is_doing(story, "collective") && !get(get(teller(story), at), nccl_operation);
        if (story_index == STORIES_IN_SUMMARY)
            break;
    }
    return text;
}

struct census {
    size_t ranks, stories;
    const json_t *first, *largest;
    int64_t first_collective, last_collective; /* that any rank waits in, or 0 */
    bool stalled, all_wait;
};

static struct census take_census(const json_t *stories)
{
    struct census census = {.all_wait = true};
    EACH_ITEM (story, stories) {
        if (!get(story, ranks))
            continue;
        census.ranks += size_of(story);
        census.first = census.stories++ ? census.first : story;
        census.largest = size_of(story) > size_of(census.largest) ? story : census.largest;
        census.all_wait &= is_doing(story, "collective");
        if (!is_doing(story, "collective"))
            continue;
        /* Numbers of kernels need not be equal where the operations are known, and those have been compared.
         */
        int64_t number =
            get(teller(story), communicators) ? 1 : get_number(get(teller(story), at), collective);
        if (!census.first_collective || number < census.first_collective)
            census.first_collective = number;
        if (number > census.last_collective)
            census.last_collective = number;
        EACH_ITEM (process, get(story, processes))
            census.stalled |= get_flag(process, stalled);
    }
    return census;
}

/* Why this story is the odd one, or NULL. Each rule applies only if those before it single nobody out. */
static const char *oddity(const json_t *story, const struct census *census)
{
    bool majority = 2 * size_of(census->largest) > census->ranks;
    bool first_and_few = story == census->first && !(majority && story == census->largest);
    if (is_doing(census->first, "failed"))
        return first_and_few ? "first-fault" : NULL;
    if (census->last_collective && !census->all_wait)
        return is_doing(story, "collective") ? NULL : "not-in-collective";
    if (census->first_collective < census->last_collective)
        return get_number(get(teller(story), at), collective) == census->first_collective ? "behind" : NULL;
    if (majority)
        return story != census->largest ? "differs" : NULL;
    return first_and_few && get(teller(story), fault_time) ? "first-fault" : NULL;
}

static json_t *odd_one_out(const json_t *stories, json_t *missing)
{
    struct census census = take_census(stories);
    json_t *ranks = json_array();
    const char *reason = NULL;
    EACH_ITEM (story, stories) {
        const char *own = census.stories > 1 && get(story, ranks) ? oddity(story, &census) : NULL;
        put_flag(story, odd, own);
        if (own) {
            reason = own;
            json_array_extend(ranks, get(story, ranks));
        }
    }
    if (!reason && census.last_collective && missing) {
        reason = "no-log";
        json_array_extend(ranks, missing);
    }
    sort_ranks(ranks);
    if (reason)
        return json_pack("{so ss sb}", "ranks", ranks, "reason", reason, "tentative",
                         census.last_collective && !census.stalled && !is_doing(census.first, "failed"));
    json_decref(ranks);
    return NULL;
}

static json_t *odd_by_nccl(const json_t *stories, json_t *disagreement)
{
    json_t *ranks = get(disagreement, ranks), *named = json_object();
    sort_ranks(ranks);
    EACH_ITEM (rank, ranks)
        json_put(named, count_text(json_integer_value(rank)), json_true());
    EACH_ITEM (story, stories) {
        bool all = get(story, ranks);
        EACH_ITEM (rank, get(story, ranks))
            all &= json_object_get(named, count_text(json_integer_value(rank))) != NULL;
        put_flag(story, odd, all);
    }
    json_decref(named);
    return json_pack("{sO ss sb}", "ranks", ranks, "reason",
                     get_is(disagreement, reason, "absent") ? "not-in-collective" : "differs", "tentative",
                     false);
}

static json_t *missing_ranks(const json_t *run, int64_t world_size)
{
    json_t *present = json_object(), *missing = json_array();
    EACH_ITEM (process, run)
        if (get(process, rank))
            json_put(present, count_text(get_number(process, rank)), json_true());
    for (int64_t rank = 0; rank < world_size && world_size <= WORLD_LIMIT; rank++)
        if (!json_object_get(present, count_text(rank)))
            json_array_append_new(missing, json_integer(rank));
    json_decref(present);
    return missing;
}

/* A launcher has no story: how it ended only echoes its ranks. */
static json_t *take_launchers(json_t *run)
{
    json_t *launchers = json_array();
    for (size_t i = json_array_size(run); i--;) {
        const json_t *process = json_array_get(run, i);
        if (!get_flag(process, launcher))
            continue;
        json_array_insert_new(launchers, 0,
                              json_pack("{sO* sO* sO*}", "path", get(process, path), "host",
                                        get(process, host), "pid", get(process, pid)));
        json_array_remove(run, i);
    }
    return launchers;
}

static json_t *describe_job(json_t *run)
{
    const char *const shared[] = {KEY(job), KEY(step), KEY(world_size), KEY(time)};
    const char *const working[] = {KEY(job),           KEY(step),        KEY(world_size), KEY(run),
                                   KEY(ancestors),     KEY(command),     KEY(finding),    KEY(troubled),
                                   KEY(communicators), KEY(calls),       KEY(seconds),    KEY(nccl_variables),
                                   KEY(pipelined),     KEY(ended_early), KEY(ended_after)};
    const json_t *first = json_array_get(run, 0);
    json_t *job = json_object(), *hosts = json_object();
    put_list(job, launchers, take_launchers(run));
    deaths_mark(run);
    json_t *disagreement = disagreement_in(run);
    bool calm = true, ranked = false, one_command = true;
    EACH_ITEM (process, run) {
        calm &= !get_flag(process, troubled);
        ranked |= get(process, rank) != NULL;
        one_command &= json_equal(get(process, command), get(first, command));
        json_put(hosts, get_text(process, host), json_true());
    }
    for (size_t i = 0; i < sizeof shared / sizeof *shared; i++)
        json_put(job, shared[i], json_incref(json_object_get(first, shared[i])));
    put(job, command, ranked || one_command ? json_incref(get(first, command)) : NULL);
    put_number(job, hosts, (int64_t)json_object_size(hosts));
    json_decref(hosts);
    put(job, healthy, json_boolean(calm && !disagreement));
    json_t *stories = fold(run, calm);
    put(job, summary, summarise(stories, calm));
    put_list(job, missing_ranks, missing_ranks(run, get_number(job, world_size)));
    /* A rank that failed comes first, since the others' wait only follows from that. */
    if (is_doing(json_array_get(stories, 0), "failed") || (!calm && !disagreement) ||
        (get_is(disagreement, reason, "absent") && !get(disagreement, ranks) && get(job, missing_ranks)))
        put(job, odd_one_out, odd_one_out(stories, get(job, missing_ranks)));
    else if (get(disagreement, ranks))
        put(job, odd_one_out, odd_by_nccl(stories, disagreement));
    put(job, disagreement, disagreement);
    put(job, stories, stories);
    crowding_explain(job, run);
    EACH_ITEM (process, run)
        for (size_t i = 0; i < sizeof working / sizeof *working; i++)
            json_object_del(process, working[i]);
    return job;
}

json_t *merge_jobs(const json_t *processes)
{
    json_t *runs = jobs_group(processes), *jobs = json_array();
    EACH_ITEM (run, runs)
        json_array_append_new(jobs, describe_job(run));
    json_decref(runs);
    return jobs;
}

/* In a test suite, many a process exits with an error on purpose. */
static int urgency(const json_t *job)
{
    int most = get(job, disagreement) ? 3 : !get_flag(job, healthy);
    EACH_ITEM (story, get(job, stories)) {
        int own = is_doing(story, "failed") || get_flag(teller(story), stalled) ? 3
                  : get(story, finding)                                         ? 2
                                                                                : 0;
        most = own > most ? own : most;
    }
    return most;
}

static int by_urgency(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    int order = COMPARE(urgency(b), urgency(a));
    return order ? order : COMPARE(get_number(a, index), get_number(b, index));
}

json_t *merge_by_urgency(const json_t *jobs)
{
    json_t *sorted = json_array();
    EACH_ITEM (job, jobs) {
        json_array_append_new(sorted, json_copy(job));
        put_number(json_array_get(sorted, job_index), index, (int64_t)job_index);
    }
    sort_array(sorted, by_urgency);
    return sorted;
}
