/* The words for faults, refused launches, stale arguments and plain errors. */
#include "output/page.h"

#include <string.h>

#include "diagnose/results.h"

static const char *deed(const json_t *error)
{
    switch (get_number(error, "code")) {
    case 700:
        return "made an illegal memory access";
    case 710:
        return "failed an assertion";
    case 715:
        return "ran an illegal instruction";
    case RESULT_MISALIGNED:
        return "made a misaligned memory access";
    case 719:
        return "trapped or raised another exception";
    default:
        return NULL;
    }
}

static void say_noticed(struct page *page, const json_t *noticed)
{
    int64_t later = get_number(noticed, "launches_later");
    if (!noticed)
        say(page, "No CUDA call has returned the error to the program yet.");
    else if (!get_flag(noticed, "by_its_own_launch"))
        say(page, "Noticed %sby %s at %s. That call is not the cause.",
            later > 0 ? words("%s later ", plural(later, "launch")) : "", get_text(noticed, "call"),
            site_place(noticed));
    if (noticed && page->full)
        say_stack(page, noticed);
    say(page, "The context is now unusable; later errors are echoes of this one and are only counted.");
}

void say_device_fault(struct page *page, const json_t *finding)
{
    const json_t *work = get(finding, "subject"), *error = get(finding, "error");
    const char *meaning = get_text(error, "meaning");
    bool certain = get_flag(finding, "certain");
    SET(page->headline, "%s%s (%s)", deed(error) ? words("a kernel %s", deed(error)) : meaning,
        device_text(finding), get_text(error, "name"));
    if (work) {
        SET(page->sentence, "%s%s in %s, %s at %s", meaning, certain ? "" : ", probably", work_name(work),
            work_verb(work), site_text(work));
        say_work(page, certain ? "Faulted" : "Likeliest", work);
        say_arguments(page, work, get_number(error, "code") == RESULT_MISALIGNED);
        say_graph(page, get(work, "graph"));
        say_works(page, "It could also have been:", get(finding, "candidates"),
                  get_number(finding, "candidate_count"));
    } else {
        SET(page->sentence, "%s in work that gpushim did not see, noticed at %s", meaning,
            site_text(get(finding, "noticed")));
        say(page, "None of the work that gpushim saw was unfinished.");
    }
    if (get_flag(finding, "unseen_work"))
        say(page, "Some work was not recorded, and could be the cause.");
    say_failed_allocation(page, get(finding, "failed_allocation"));
    say_gap(page);
    say_noticed(page, get(finding, "noticed"));
    if (!get_flag(finding, "device_dump"))
        SET(page->next, "GPUSHIM_DEVICE_DUMP=on %s.",
            certain && !get_is(work, "kind", "graph") ? "gives the line inside the kernel"
                                                      : "names the kernel, and gives the line inside it");
}

static const char *limit_text(const json_t *limit)
{
    bool least = get(limit, "minimum");
    return words("%s is %s, and the %s is %s", get_text(limit, "limit"),
                 count_text(get_number(limit, "value")), least ? "minimum" : "limit",
                 count_text(get_number(limit, least ? "minimum" : "maximum")));
}

static const char *remedy_for(const char *limit)
{
    if (strncmp(limit, "grid.", 5) == 0)
        return "grid.x has by far the highest limit, and no dimension may be 0. Check cudaGetLastError after "
               "a launch.";
    if (strncmp(limit, "dynamic", 7) == 0)
        return "raise it with cudaFuncSetAttribute and cudaFuncAttributeMaxDynamicSharedMemorySize.";
    if (strstr(limit, "for this kernel"))
        return "its registers or its __launch_bounds__ set that limit; use smaller blocks.";
    return *limit ? "change the launch to fit, and check cudaGetLastError after a launch."
                  : "check cudaGetLastError after a launch.";
}

void say_launch_refused(struct page *page, const json_t *finding)
{
    const json_t *work = get(finding, "subject"), *error = get(finding, "error"),
                 *first = json_array_get(get(finding, "limits"), 0);
    const char *why = first ? limit_text(first) : get_text(error, "meaning");
    SET(page->headline, "%s never ran: %s (%s)", work_name(work), why, get_text(error, "name"));
    SET(page->sentence, "%s never ran: %s, launched at %s", work_name(work), why, site_text(work));
    SET(page->next, "%s", remedy_for(get_text(first, "limit")));
    say_work(page, "Refused", work);
    EACH_ITEM (limit, get(finding, "limits"))
        if (limit_index)
            say(page, "Also, %s.", limit_text(limit));
    say_driver_reason(page, finding);
}

void say_stale_argument(struct page *page, const json_t *finding)
{
    const json_t *work = get(finding, "subject"), *replayed = get(finding, "replayed");
    long long index = get_number(finding, "argument");
    SET(page->headline, "%s was given a pointer to freed memory", work_name(work));
    SET(page->sentence, "argument %lld of %s points to freed memory, launched at %s", index, work_name(work),
        site_text(work));
    SET(page->next,
        "free it after its last use. The kernel may fault, or silently use memory that has been reused.");
    say_work(page, "The kernel", work);
    say_replay(page, replayed);
    say_arguments(page, work, false);
    EACH_ITEM (argument, get(work, "arguments")) {
        if (get_number(argument, "index") != index)
            continue;
        say(page, "Freed by %s from", get_text(get(get(argument, "allocation"), "freed"), "call"));
        say_stack(page, get(get(argument, "allocation"), "freed"));
    }
}

void say_api_error(struct page *page, const json_t *finding)
{
    const json_t *call = get(finding, "subject"), *error = get(finding, "error");
    SET(page->headline, "%s failed: %s (%s, %lld)", get_text(call, "call"), get_text(error, "meaning"),
        get_text(error, "name"), (long long)get_number(error, "code"));
    SET(page->sentence, "%s returned %s, called at %s", get_text(call, "call"), get_text(error, "name"),
        site_text(call));
    say(page, "Called from");
    say_stack(page, call);
    say_driver_reason(page, finding);
}
