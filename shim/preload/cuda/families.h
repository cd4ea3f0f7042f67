/* What is done before and after the real call, for each family of calls. */
#pragma once

#include "preload/cuda/call.h"

typedef void call_step(struct call *call);

/* lifecycle.c */
call_step retain_before, retain_after, release_before, release_after, create_after, destroy_before,
    destroy_after, limit_after;

/* memory.c */
call_step allocate_before, allocate_after, free_before, free_after, advise_after;

/* managed/pools.c */
call_step pool_after, pool_end_before;

/* work.c */
call_step launch_before, work_before, work_after, unseen_after, stream_end_before;

/* order.c */
call_step record_after, sync_before, sync_after, query_after, share_after;
/* After the monitor has been told of a step on a stream that is not work. A query's answer is then news
 * again. */
void order_stepped(void);

/* graphs/captures.c */
call_step capture_begin_before, capture_begin_after, capture_end_after, graphics_begin_before,
    graphics_begin_after, graphics_end_after;

/* graphs/changes.c */
call_step graph_after, build_after, instantiate_after, edit_after, forget_before;

/* kernels.c */
call_step function_after, unload_before, unload_after;
