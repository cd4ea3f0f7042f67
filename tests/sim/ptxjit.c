// Stands in for the driver's PTX compiler: a library of that name in which a thread burns CPU.
#include "tools.h"

EXPORT void sim_compile_ptx(uint64_t nanoseconds)
{
    uint64_t start = clock_now();
    while (clock_now() - start < nanoseconds)
        for (volatile int i = 0; i < 100000; i++)
            continue;
}
