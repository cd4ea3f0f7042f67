/* Finds the ranks that others wait for, and says where they are instead. */
#pragma once

#include "ranks/nccl/waiting.h"

/* A wait for a rank that is free, in the sense of waiting_is_free, or NULL. */
const struct wait *absence_find(const struct waits *waits, bool of_all_waits);

/* Both give a disagreement. The second is for a start-up that some rank's log does not show. */
json_t *absence_explain(const struct waits *waits, const struct wait *wait);
json_t *absence_of_logs(const struct wait *wait, const json_t *run);
