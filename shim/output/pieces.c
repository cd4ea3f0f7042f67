/* Work, calls, blocks and sites in words. */
#include "output/page.h"

#include <string.h>

enum { SIGNATURE_LIMIT = 80 };

const char *work_name(const json_t *work)
{
    const char *kind = get_text(work, "kind");
    if (get_is(work, "kind", "kernel"))
        return get(work, "name") ? get_text(work, "name") : "an unnamed kernel";
    if (get_is(work, "kind", "graph"))
        return get(work, "graph") ? words("graph %s", count_text(get_number(get(work, "graph"), "id")))
                                  : "a graph";
    if (get_is(work, "kind", "host-function"))
        return "a host callback";
    if (get_is(work, "kind", "value-wait"))
        return words("a wait for a value at %s", get_text(work, "address"));
    if (get(work, "size"))
        return words("a %s of %s", kind, bytes_text(get_number(work, "size")));
    return words("%s %s", *kind == 'e' ? "an" : "a", kind);
}

const char *triple_text(const json_t *array)
{
    return words("(%lld,%lld,%lld)", (long long)json_integer_value(json_array_get(array, 0)),
                 (long long)json_integer_value(json_array_get(array, 1)),
                 (long long)json_integer_value(json_array_get(array, 2)));
}

const char *work_title(const json_t *work)
{
    const char *signature = get_text(work, "signature"), *title = work_name(work);
    if (*signature && strlen(signature) <= SIGNATURE_LIMIT)
        title = signature + (strncmp(signature, "void ", 5) == 0 ? 5 : 0);
    if (get(work, "grid"))
        title =
            words("%s<<<%s, %s%s>>>", title, triple_text(get(work, "grid")), triple_text(get(work, "block")),
                  get_number(work, "shared") ? words(", %lld", (long long)get_number(work, "shared")) : "");
    if (get(work, "launch"))
        title = words("%s, launch %s", title, count_text(get_number(work, "launch")));
    return get(work, "stream") ? words("%s, stream %lld", title, (long long)get_number(work, "stream"))
                               : title;
}

const char *work_verb(const json_t *work)
{
    return get_is(work, "kind", "kernel") || get_is(work, "kind", "graph") ? "launched" : "queued";
}

const char *call_title(const json_t *call)
{
    if (get(call, "signature"))
        return words("%s of %s", get_text(call, "call"), get_text(call, "name"));
    return get(call, "size") ? words("%s of %s", get_text(call, "call"), bytes_text(get_number(call, "size")))
                             : get_text(call, "call");
}

const char *block_title(const json_t *block)
{
    return words("%s of %s memory%s", bytes_text(get_number(block, "size")), get_text(block, "memory"),
                 get(block, "name") ? words(" \"%s\"", get_text(block, "name")) : "");
}

void say_work(struct page *page, const char *label, const json_t *work)
{
    say(page, "%s: %s, %s from", label, work_title(work), work_verb(work));
    say_stack(page, work);
    if (page->full && strlen(get_text(work, "signature")) > SIGNATURE_LIMIT)
        say(page, "Its full name: %s", get_text(work, "signature"));
}

void say_works(struct page *page, const char *heading, const json_t *works, int64_t total)
{
    size_t shown = 0;
    if (!json_array_size(works))
        return;
    say(page, "%s", heading);
    EACH_ITEM (work, works) {
        if (shown == page_room(page, 3))
            break;
        say(page, "  %s, %s at %s", work_title(work), work_verb(work), site_text(work));
        shown++;
    }
    say_rest(page, total ? total : (int64_t)json_array_size(works), shown);
}

static const char *fate_text(const json_t *argument)
{
    const json_t *freed = get(get(argument, "allocation"), "freed");
    if (!freed)
        return "";
    return words(" and %s at %s%s", get_flag(freed, "with_context") ? "released with its context" : "freed",
                 site_place(freed), get_flag(argument, "freed_after_launch") ? ", after this launch" : "");
}

static void say_argument(struct page *page, const json_t *argument, bool alignment)
{
    const json_t *block = get(argument, "allocation");
    const char *which = words("Argument %lld", (long long)get_number(argument, "index"));
    if (get(argument, "member_at"))
        which = words("%s, at byte %lld,", which, (long long)get_number(argument, "member_at"));
    const char *aligned =
        alignment ? words(" It is aligned to %s.", plural(get_number(argument, "alignment"), "byte")) : "";
    int64_t offset = get_number(argument, "offset");
    if (get_is(argument, "state", "null"))
        say(page, "%s is a null pointer.", which);
    else if (!block)
        say(page, "%s is %s, in no allocation that gpushim saw.%s", which, get_text(argument, "address"),
            aligned);
    else
        say(page, "%s points %s %s, allocated at %s%s.%s", which,
            offset ? words("%s into", plural(offset, "byte")) : "to", block_title(block), site_place(block),
            fate_text(argument), aligned);
    if (get(argument, "member_at") && get_is(argument, "state", "freed"))
        say(page, "  Those bytes of a struct may be left over, and unused.");
    if (get_flag(argument, "other_device"))
        say(page, "  That memory is%s, not on the kernel's GPU.", device_text(block));
    if (get_flag(argument, "past_32_bits"))
        say(page, "  It is large enough for a 32-bit index or byte offset to overflow.");
}

static bool is_suspicious(const json_t *argument)
{
    return !get_is(argument, "state", "live") || get_flag(argument, "other_device") ||
           get_flag(argument, "past_32_bits");
}

void say_arguments(struct page *page, const json_t *work, bool alignment)
{
    const json_t *arguments = get(work, "arguments");
    size_t room = page_room(page, 5), plain_room = room, shown = 0;
    const json_t *cached = NULL;
    EACH_ITEM (argument, arguments)
        plain_room -= plain_room && is_suspicious(argument);
    EACH_ITEM (argument, arguments) {
        if (shown == room || (!is_suspicious(argument) && !plain_room))
            continue;
        plain_room -= !is_suspicious(argument);
        shown++;
        say_argument(page, argument, alignment);
        if (get(get(argument, "allocation"), "cached_by"))
            cached = get(argument, "allocation");
    }
    say_rest(page, (int64_t)json_array_size(arguments), shown);
    if (cached)
        say(page, "%s caches memory in blocks: the line that allocated one may have made a different array.",
            get_text(cached, "cached_by"));
}

void say_graph(struct page *page, const json_t *graph)
{
    size_t shown = 0;
    if (!graph)
        return;
    say(page, "The graph was captured at %s, with %s:", site_text(get(graph, "captured")),
        plural(get_number(graph, "kernel_count"), "kernel"));
    EACH_ITEM (kernel, get(graph, "kernels")) {
        if (shown == page_room(page, 4))
            break;
        shown++;
        say(page, "  %s, launched at %s", work_title(kernel), site_text(kernel));
        EACH_ITEM (argument, get(kernel, "arguments")) {
            if (!get_is(argument, "state", "freed") || get(argument, "member_at"))
                continue;
            fputs("    ", page->body);
            say_argument(page, argument, false);
        }
    }
    say_rest(page, get_number(graph, "kernel_count"), shown);
}

void say_replay(struct page *page, const json_t *replayed)
{
    if (replayed)
        say(page, "It is in graph %lld, captured at %s and replayed at %s.",
            (long long)get_number(replayed, "id"), site_place(get(replayed, "captured")),
            site_text(replayed));
}

void say_failed_allocation(struct page *page, const json_t *failure)
{
    if (failure)
        say(page, "Before this, %s failed at %s. Was its result checked?", call_title(failure),
            site_text(failure));
}

void say_counters(struct page *page, const char *indent, const json_t *counters)
{
    if (!counters)
        return;
    int64_t between = get_number(counters, "bytes_between_devices");
    say(page, "%sMoved %s to the device and %s back%s.", indent,
        bytes_text(get_number(counters, "bytes_to_device")),
        bytes_text(get_number(counters, "bytes_to_host")),
        between ? words(", and %s between devices", bytes_text(between)) : "");
    say(page, "%s%s, %s, %s, %s.", indent, plural(get_number(counters, "cpu_faults"), "CPU fault"),
        plural(get_number(counters, "gpu_fault_groups"), "GPU fault group"),
        plural(get_number(counters, "thrashing"), "thrashing event"),
        plural(get_number(counters, "throttling"), "throttling event"));
}

static void say_handling(struct page *page, const json_t *site)
{
    const char *advice = "";
    EACH_ITEM (each, get(site, "advice"))
        advice =
            words("%s%s%s", advice, *advice ? ", " : "", json_is_string(each) ? json_string_value(each) : "");
    if (*advice)
        say(page, "%14sAdvice: %s.", "", advice);
    if (get(site, "prefetches"))
        say(page, "%14s%s of %s in all.", "", plural(get_number(site, "prefetches"), "prefetch"),
            bytes_text(get_number(site, "prefetched_bytes")));
    say_counters(page, "              ", get(site, "counters"));
}

static void list_sites(struct page *page, const char *heading, const json_t *sites, const char *amount)
{
    size_t shown = 0;
    if (!json_array_size(sites))
        return;
    say(page, "%s", heading);
    EACH_ITEM (site, sites) {
        if (shown == page_room(page, 5))
            break;
        shown++;
        page->needs_debug_info |= get_flag(get(site, "site"), "user") && !get(get(site, "site"), "file");
        say(page, "  %10s  %s%s: %s%s, %s, %s, peak %s%s", bytes_text(get_number(site, amount)),
            site_text(site), get(site, "name") ? words(" \"%s\"", get_text(site, "name")) : "",
            get_text(site, "memory"), device_text(site),
            plural(get_number(site, "allocations"), "allocation"), plural(get_number(site, "frees"), "free"),
            bytes_text(get_number(site, "peak_bytes")), get_flag(site, "growing") ? ", growing" : "");
        if (page->full)
            say_handling(page, site);
    }
    say_rest(page, (int64_t)json_array_size(sites), shown);
}

void say_sites(struct page *page, const char *heading, const json_t *sites)
{
    list_sites(page, heading, sites, "unfreed_bytes");
}

void say_holders(struct page *page, const char *heading, const json_t *sites)
{
    list_sites(page, heading, sites, "live_bytes");
}

void say_driver_reason(struct page *page, const json_t *finding)
{
    if (get(finding, "driver_reason"))
        say(page, "The driver says: %s", get_text(finding, "driver_reason"));
}
