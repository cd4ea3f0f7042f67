// A library whose thread never goes back to Python: it computes for 8 ms, and sleeps for one.
#include <time.h>
#include <unistd.h>

void decode(void);

void decode(void)
{
    for (;; usleep(1000))
        for (clock_t began = clock(); clock() - began < CLOCKS_PER_SEC / 125;)
            continue;
}
