/* The thread that queries the marks and publishes each stream's frontier. */
#pragma once

#include <stdbool.h>

/* Starts or wakes it. Cheap when it is already polling. */
void poller_wake(void);

/* Between these two it calls no CUDA. They nest, across threads too. */
void poller_park(void);
void poller_resume(void);

/* For good, at exit. */
void poller_stop(void);
bool poller_stopped(void);

bool poller_active(void);

/* Waits, with a bound, for a whole round that began after this call. */
void poller_await_round(void);
