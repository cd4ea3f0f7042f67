/* The uses that one piece of work makes of live regions. */
#pragma once

#include "model/pointers.h"

struct given {
    struct given_use {
        struct region *region;
        struct use use;
        bool stray; /* it may be no use at all */
    } items[POINTER_LIMIT];
    size_t count;
    bool partial;  /* it may reach memory that is not listed */
    bool indirect; /* it may store or follow pointers to such memory */
    bool signals;  /* it may wait for a flag, or set one that the host waits for */
    bool on_host;  /* a copy or memset whose end the host waits for */
    bool polled;   /* one so small that the host may poll it, as a flag for the work before it */
    bool internal; /* a copy or memset that surely stays within devices */
    bool crosses;  /* one of its ends is on another GPU than its stream */
};

/* The uses have no party yet. */
void given_to(const struct model *model, const struct work *work, struct given *given);
