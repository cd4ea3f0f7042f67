/* The calls that the simulator lacks, used correctly: arrays, copies in two dimensions, and green contexts.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* Looked up by name, since the simulator that this links against does not have them. */
#define TEXT(name) #name
#define CALL(name, ...) check(((__typeof__(name) *)dlsym(driver, TEXT(name)))(__VA_ARGS__), __LINE__)

static void *driver;

static void check(CUresult result, int line)
{
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "line %d: error %d\n", line, result);
    exit(1);
}

static void arrays(CUdeviceptr buffer)
{
    CUarray flat, solid;
    CUmipmappedArray levels;
    CUDA_ARRAY_DESCRIPTOR plane = {.Width = 64, .Height = 8, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 1};
    CUDA_ARRAY3D_DESCRIPTOR cube = {
        .Width = 8, .Height = 8, .Depth = 8, .Format = CU_AD_FORMAT_HALF, .NumChannels = 2};
    CALL(cuArrayCreate, &flat, &plane);
    CALL(cuArray3DCreate, &solid, &cube);
    CALL(cuMipmappedArrayCreate, &levels, &cube, 2);
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = buffer,
                          .srcPitch = 512,
                          .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                          .dstArray = flat,
                          .WidthInBytes = 256,
                          .Height = 8};
    CALL(cuMemsetD2D32, buffer, 512, 0, 100, 8);
    CALL(cuMemcpy2D, &copy);
    CALL(cuMemcpy2DAsync, &copy, NULL);
    CALL(cuStreamSynchronize, NULL);
    CALL(cuArrayDestroy, flat);
    CALL(cuArrayDestroy, solid);
    CALL(cuMipmappedArrayDestroy, levels);
}

/* Its stream is used while the primary context is current. */
static void green_context(CUdevice device, CUdeviceptr buffer)
{
    CUdevResource all, part;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUstream stream;
    unsigned parts = 1;
    CALL(cuDeviceGetDevResource, device, &all, CU_DEV_RESOURCE_TYPE_SM);
    CALL(cuDevSmResourceSplitByCount, &part, &parts, &all, NULL, 0, 8);
    CALL(cuDevResourceGenerateDesc, &description, &part, 1);
    CALL(cuGreenCtxCreate, &green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
    CALL(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
    CUevent event;
    CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CALL(cuEventRecord, event, NULL);
    CALL(cuGreenCtxWaitEvent, green, event);
    CALL(cuMemsetD8Async, buffer, 1, 777, stream);
    CALL(cuStreamSynchronize, stream);
    CALL(cuStreamDestroy, stream);
    CALL(cuGreenCtxDestroy, green);
}

int main(void)
{
    CUdevice device;
    CUcontext context;
    CUdeviceptr buffer;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    CALL(cuInit, 0);
    CALL(cuDeviceGet, &device, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxSetCurrent, context);
    CALL(cuMemAlloc, &buffer, 4096);
    arrays(buffer);
    green_context(device, buffer);
    CALL(cuMemFree, buffer);
    CALL(cuDevicePrimaryCtxRelease, device);
    puts("done");
}
