/* The clock that both programs read. */
#include "common/record.h"

int (*_Atomic clock_read)(clockid_t, struct timespec *) = clock_gettime;
