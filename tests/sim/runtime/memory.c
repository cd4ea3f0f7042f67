// The runtime's memory calls, each in terms of the driver's.
#include "runtime.h"

#define ADDRESS(pointer) ((CUdeviceptr)(pointer))
#define OUTPUT(pointer) ((CUdeviceptr *)(pointer))

// An empty allocation succeeds without reaching the driver.
static cudaError_t allocate_nothing(void **pointer)
{
    *pointer = NULL;
    return cudaSuccess;
}

RUNTIME(cudaMalloc, CONTEXT)
{
    return p->size ? CU(cuMemAlloc_v2, OUTPUT(p->devPtr), p->size) : allocate_nothing(p->devPtr);
}

RUNTIME(cudaMallocManaged, CONTEXT)
{
    return p->size ? CU(cuMemAllocManaged, OUTPUT(p->devPtr), p->size, p->flags)
                   : allocate_nothing(p->devPtr);
}

RUNTIME(cudaMallocPitch, CONTEXT)
{
    if (!p->width || !p->height)
        return allocate_nothing(p->devPtr);
    return CU(cuMemAllocPitch_v2, OUTPUT(p->devPtr), p->pitch, p->width, p->height, 4);
}

RUNTIME(cudaMalloc3D, CONTEXT)
{
    struct cudaPitchedPtr *result = p->pitchedDevPtr;
    *result = (struct cudaPitchedPtr){.xsize = p->extent.width, .ysize = p->extent.height};
    return sim_cudaMallocPitch(&(cudaMallocPitch_arguments){&result->ptr, &result->pitch, p->extent.width,
                                                            p->extent.height * p->extent.depth});
}

RUNTIME(cudaFree, CONTEXT)
{
    return p->devPtr ? CU(cuMemFree_v2, ADDRESS(p->devPtr)) : cudaSuccess;
}

RUNTIME(cudaMallocHost, CONTEXT)
{
    return CU(cuMemHostAlloc, p->ptr, p->size, 0);
}

RUNTIME(cudaHostAlloc, CONTEXT)
{
    return CU(cuMemHostAlloc, p->pHost, p->size, p->flags);
}

RUNTIME(cudaFreeHost, CONTEXT)
{
    return p->ptr ? CU(cuMemFreeHost, p->ptr) : cudaSuccess;
}

RUNTIME(cudaHostRegister, CONTEXT)
{
    return CU(cuMemHostRegister_v2, p->ptr, p->size, p->flags);
}

RUNTIME(cudaHostUnregister, CONTEXT)
{
    return CU(cuMemHostUnregister, p->ptr);
}

RUNTIME(cudaHostGetDevicePointer, CONTEXT)
{
    return CU(cuMemHostGetDevicePointer_v2, OUTPUT(p->pDevice), p->pHost, p->flags);
}

RUNTIME(cudaMallocAsync, CONTEXT)
{
    return CU(cuMemAllocAsync, OUTPUT(p->devPtr), p->size, p->hStream);
}

RUNTIME(cudaMallocFromPoolAsync, CONTEXT)
{
    return CU(cuMemAllocFromPoolAsync, OUTPUT(p->ptr), p->size, p->memPool, p->stream);
}

RUNTIME(cudaFreeAsync, CONTEXT)
{
    return CU(cuMemFreeAsync, ADDRESS(p->devPtr), p->hStream);
}

RUNTIME(cudaMemPoolCreate, CONTEXT)
{
    return CU(cuMemPoolCreate, p->memPool, (const CUmemPoolProps *)p->poolProps);
}

RUNTIME(cudaMemPoolDestroy, CONTEXT)
{
    return CU(cuMemPoolDestroy, p->memPool);
}

RUNTIME(cudaDeviceGetDefaultMemPool, CONTEXT)
{
    return CU(cuDeviceGetDefaultMemPool, p->memPool, p->device);
}

RUNTIME(cudaMemGetInfo, CONTEXT | NULLABLE)
{
    return CU(cuMemGetInfo_v2, p->free, p->total);
}

RUNTIME(cudaMemcpy, CONTEXT)
{
    switch (p->kind) {
    case cudaMemcpyHostToDevice:
        return CU(cuMemcpyHtoD_v2, ADDRESS(p->dst), p->src, p->count);
    case cudaMemcpyDeviceToHost:
        return CU(cuMemcpyDtoH_v2, p->dst, ADDRESS(p->src), p->count);
    case cudaMemcpyDeviceToDevice:
        return CU(cuMemcpyDtoD_v2, ADDRESS(p->dst), ADDRESS(p->src), p->count);
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
        return CU(cuMemcpy, ADDRESS(p->dst), ADDRESS(p->src), p->count);
    }
    return cudaErrorInvalidMemcpyDirection;
}

RUNTIME(cudaMemcpyAsync, CONTEXT)
{
    switch (p->kind) {
    case cudaMemcpyHostToDevice:
        return CU(cuMemcpyHtoDAsync_v2, ADDRESS(p->dst), p->src, p->count, p->stream);
    case cudaMemcpyDeviceToHost:
        return CU(cuMemcpyDtoHAsync_v2, p->dst, ADDRESS(p->src), p->count, p->stream);
    case cudaMemcpyDeviceToDevice:
        return CU(cuMemcpyDtoDAsync_v2, ADDRESS(p->dst), ADDRESS(p->src), p->count, p->stream);
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
        return CU(cuMemcpyAsync, ADDRESS(p->dst), ADDRESS(p->src), p->count, p->stream);
    }
    return cudaErrorInvalidMemcpyDirection;
}

RUNTIME(cudaMemset, CONTEXT)
{
    return CU(cuMemsetD8_v2, ADDRESS(p->devPtr), (unsigned char)p->value, p->count);
}

RUNTIME(cudaMemsetAsync, CONTEXT)
{
    return CU(cuMemsetD8Async, ADDRESS(p->devPtr), (unsigned char)p->value, p->count, p->stream);
}

#if CUDA_VERSION >= 13000
static CUmemLocation location_of(struct cudaMemLocation location)
{
    return (CUmemLocation){.type = (CUmemLocationType)location.type, .id = location.id};
}

RUNTIME(cudaMemAdvise, CONTEXT)
{
    return CU(cuMemAdvise_v2, ADDRESS(p->devPtr), p->count, (CUmem_advise)p->advice,
              location_of(p->location));
}

RUNTIME(cudaMemPrefetchAsync, CONTEXT)
{
    return CU(cuMemPrefetchAsync_v2, ADDRESS(p->devPtr), p->count, location_of(p->location), p->flags,
              p->stream);
}
#else
RUNTIME(cudaMemAdvise, CONTEXT)
{
    return CU(cuMemAdvise, ADDRESS(p->devPtr), p->count, (CUmem_advise)p->advice, p->device);
}

RUNTIME(cudaMemPrefetchAsync, CONTEXT)
{
    return CU(cuMemPrefetchAsync, ADDRESS(p->devPtr), p->count, p->dstDevice, p->stream);
}
#endif
