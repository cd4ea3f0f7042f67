/* Kernels to build core dumps from. They never run. Tests find a line by the tag at its end. */
#include <cassert>

__device__ __forceinline__ void store(int *cells, long index, int value)
{
    cells[index] = value; // store
}

__device__ __forceinline__ void update(int *cells, long index)
{
    store(cells, index, threadIdx.x * 3); // update
}

__global__ void first(int *cells, long index)
{
    update(cells, index); // first
}

__global__ void second(int *cells, long index)
{
    cells[threadIdx.x] = 7; // plain
    update(cells, index);   // second
}

__device__ __noinline__ void callee(int *cells, long index)
{
    cells[index] = 1; // callee
}

__global__ void caller(int *cells, long index)
{
    callee(cells, index);
    cells[0] = 2;
}

__global__ void adds(int *cells, long index)
{
    atomicAdd(cells + index, 1); // atomic
}

__global__ void traps(int *cells)
{
    if (cells[threadIdx.x] < 0)
        asm("trap;"); // trap
    cells[threadIdx.x] = 2;
}

__global__ void asserts(int *cells)
{
    assert(cells[threadIdx.x] >= 0); // assert
    cells[threadIdx.x] = 2;
}

__global__ void stalls(volatile int *flags, int waiters)
{
    if (threadIdx.x >= waiters) {
#pragma unroll 1
        while (flags[0] == 0) { // loop
            flags[8 + threadIdx.x] = 1;
            if (flags[1] != 0)
                break;
        }
    }
    __syncthreads(); // barrier
    flags[0] = 1;
}

__global__ void arrives(volatile int *flags)
{
    while (flags[0] == 0) { // spin
    }
    asm volatile("bar.arrive 1, 64;"); // arrive
    flags[1] = 1;                      // after
}
