/* Makes real calls into the static runtime, with no driver, and shows its stack from inside each of them. */
#include <cuda_runtime.h>
#include <pthread.h>

static void (*observer)(int line);
static volatile int current_line;

/* The linker sends the runtime's own calls of these two here. Every runtime call makes the first. */
extern "C" int __real_pthread_once(pthread_once_t *once, void (*function)());
extern "C" int __wrap_pthread_once(pthread_once_t *once, void (*function)())
{
    if (observer)
        observer(current_line);
    return __real_pthread_once(once, function);
}

extern "C" void *__wrap_dlopen(const char *, int)
{
    return nullptr;
}

__global__ void scatter(float *cells, int index)
{
    cells[index] = 1;
}

static __global__ void quiet(float *cells)
{
    *cells = 2;
}

extern "C" __global__ void plain(float *cells)
{
    *cells = 3;
}

namespace grid
{
template <class T, int N> __global__ void fill(T *cells, T value)
{
    cells[N] = value;
}
} // namespace grid

namespace
{
__global__ void hidden(float *cells)
{
    *cells = 4;
}
} // namespace

/* The store after the call keeps it from becoming a jump, which would leave no frame. */
#define AT_THIS_LINE(...) current_line = __LINE__, __VA_ARGS__, current_line = 0

__attribute__((noinline)) void scatter(float *cells)
{
    AT_THIS_LINE(scatter<<<1, 1>>>(cells, 0));
}

__attribute__((noinline)) void cudaMallocChecked(void **cells)
{
    AT_THIS_LINE(cudaMalloc(cells, 4));
}

static inline __attribute__((always_inline)) void synchronise()
{
    AT_THIS_LINE(cudaDeviceSynchronize());
}

extern "C" void make_calls(void (*observe)(int line))
{
    float *cells = nullptr;
    observer = observe;
    AT_THIS_LINE(cudaMallocHost(&cells, 4));
    cudaMallocChecked((void **)&cells);
    AT_THIS_LINE(scatter<<<1, 1>>>(cells, 1));
    AT_THIS_LINE(quiet<<<1, 1>>>(cells));
    AT_THIS_LINE(plain<<<1, 1>>>(cells));
    AT_THIS_LINE(grid::fill<float, 2><<<1, 1>>>(cells, 1));
    AT_THIS_LINE(hidden<<<1, 1>>>(cells));
    scatter(cells);
    synchronise();
    observer = nullptr;
}
