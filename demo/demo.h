// What the demos share: their command line, an error check, and a clock that lets every hang end by itself.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) check((call), #call, __FILE__, __LINE__)

inline void check(cudaError_t error, const char *call, const char *file, int line)
{
    if (error == cudaSuccess)
        return;
    fprintf(stderr, "%s:%d: %s: %s\n", file, line, call, cudaGetErrorString(error));
    exit(1);
}

inline bool has_argument(int argc, char **argv, const char *word)
{
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], word))
            return true;
    return false;
}

typedef unsigned long long nanoseconds;

// How long a hang lasts: the first number on the command line, in seconds.
inline nanoseconds hang_duration(int argc, char **argv, double otherwise = 3)
{
    for (int i = 1; i < argc; i++)
        if (atof(argv[i]) > 0)
            return (nanoseconds)(atof(argv[i]) * 1e9);
    return (nanoseconds)(otherwise * 1e9);
}

__device__ inline nanoseconds device_clock()
{
    nanoseconds now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
