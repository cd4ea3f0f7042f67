/* Lines, lists and stacks. */
#include "output/page.h"

#include <stdarg.h>
#include <string.h>

enum { FRAMES_ON_ONE_SCREEN = 4, NAME_COLUMN_LIMIT = 40 };

void say(struct page *page, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("  ", page->body);
    vfprintf(page->body, format, arguments);
    fputc('\n', page->body);
    va_end(arguments);
}

void say_gap(struct page *page)
{
    fputc('\n', page->body);
}

size_t page_room(const struct page *page, size_t on_one_screen)
{
    return page->full ? SIZE_MAX : on_one_screen;
}

void say_rest(struct page *page, int64_t total, size_t shown)
{
    if (total > 0 && (uint64_t)total > shown)
        say(page, "  and %s more", count_text(total - (int64_t)shown));
}

static const char *frame_name(const json_t *frame)
{
    return get(frame, "function") ? get_text(frame, "function") : "?";
}

static const char *frame_location(const json_t *frame, bool full)
{
    if (!get(frame, "file"))
        return words("%s (+0x%llx)", full ? get_text(frame, "module") : basename(get_text(frame, "module")),
                     (long long)get_number(frame, "offset"));
    return full ? words("%s:%lld", get_text(frame, "file"), (long long)get_number(frame, "line"))
                : frame_place(frame);
}

/* One screen has the user's own frames, or the named ones if there are none. */
static bool is_shown(const struct page *page, const json_t *thing, const json_t *frame)
{
    if (page->full || get(thing, "site"))
        return page->full || get_flag(frame, "user");
    return get(frame, "function") && !strstr(get_text(frame, "module"), "libgpushim");
}

void say_stack(struct page *page, const json_t *thing)
{
    const json_t *site = get(thing, "site");
    size_t shown = 0, width = 0, room = page_room(page, FRAMES_ON_ONE_SCREEN);
    page->needs_debug_info |= get_flag(site, "user") && !get(site, "file");
    EACH_ITEM (frame, get(thing, "stack"))
        if (is_shown(page, thing, frame) && shown++ < room && strlen(frame_name(frame)) > width)
            width = strlen(frame_name(frame));
    if (!shown)
        say(page, "  %s", site ? site_text(thing) : "(no stack)");
    shown = 0;
    EACH_ITEM (frame, get(thing, "stack")) {
        if (!is_shown(page, thing, frame) || shown++ >= room)
            continue;
        say(page, "%s#%zu %-*s  %s", page->full && get_flag(frame, "user") ? "> " : "  ", shown - 1,
            width < NAME_COLUMN_LIMIT ? (int)width : NAME_COLUMN_LIMIT,
            page->full ? frame_name(frame) : words("%.100s", frame_name(frame)),
            frame_location(frame, page->full));
    }
    say_rest(page, (int64_t)shown, room);
    if (get_flag(thing, "no_python_frames"))
        say(page, "  This thread has no Python frames, as in a backward pass.");
    if (get_flag(thing, "python_unreadable"))
        say(page,
            "  These are native frames only: Python lines need CPython 3.10 to 3.14, not free-threaded.");
}
