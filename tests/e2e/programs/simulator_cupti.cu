// Subscribes to the simulated CUPTI, uses the runtime, and prints each callback and the sums of the counters.
#include "kernels.h"

#include <cupti.h>
#include <dlfcn.h>

#define CUPTI(name) ((decltype(&name))dlsym(library, #name))
#define COUNTER(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name

static void *library;
static unsigned long long to_device, to_host;

static void provide(uint8_t **buffer, size_t *size, size_t *limit)
{
    *buffer = (uint8_t *)malloc(*size = 4096);
    *limit = 0;
}

static void consume(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t valid)
{
    CUpti_Activity *record = nullptr;
    while (CUPTI(cuptiActivityGetNextRecord)(buffer, valid, &record) == CUPTI_SUCCESS) {
        auto *counter = (CUpti_ActivityUnifiedMemoryCounter2 *)record;
        (counter->counterKind == COUNTER(BYTES_TRANSFER_HTOD) ? to_device : to_host) += counter->value;
    }
    free(buffer);
}

static CUptiResult start_counters()
{
    const auto scope = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES;
    CUpti_ActivityUnifiedMemoryCounterConfig counters[] = {{scope, COUNTER(BYTES_TRANSFER_HTOD), 0, 1},
                                                           {scope, COUNTER(BYTES_TRANSFER_DTOH), 0, 1}};
    CUPTI(cuptiActivityRegisterCallbacks)(provide, consume);
    CUptiResult result = CUPTI(cuptiActivityConfigureUnifiedMemoryCounter)(counters, 2);
    return result ? result : CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
}

static void on_callback(void *, CUpti_CallbackDomain domain, CUpti_CallbackId, const void *data)
{
    auto *call = (const CUpti_CallbackData *)data;
    if (domain == CUPTI_CB_DOMAIN_RESOURCE)
        printf("counters %s\n", start_counters() ? "refused" : "on");
    else if (call->callbackSite == CUPTI_API_ENTER)
        printf("%s %s\n", call->functionName, call->symbolName ? call->symbolName : "-");
}

int main()
{
    CUpti_SubscriberHandle subscriber, second;
    library = dlopen("libcupti.so", RTLD_NOW);
    if (!library || CUPTI(cuptiSubscribe)(&subscriber, on_callback, nullptr))
        return 1;
    printf("second %s\n", CUPTI(cuptiSubscribe)(&second, on_callback, nullptr) ? "refused" : "accepted");
    printf("early %s\n", start_counters() ? "refused" : "on");
    CUPTI(cuptiEnableDomain)(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API);
    CUPTI(cuptiEnableDomain)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
    CUPTI(cuptiEnableCallback)(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED);

    int *values;
    CHECK(cudaMallocManaged(&values, 0));
    CHECK(cudaMallocManaged(&values, 1 << 20));
    increment<<<1, 1>>>(values);
    spin<<<0, 1>>>(0);
    CHECK(cudaDeviceSynchronize());
    int peeked = cudaPeekAtLastError() != cudaSuccess, taken = cudaGetLastError() != cudaSuccess;
    printf("last_error %d %d %d\n", peeked, taken, cudaGetLastError());
    CUPTI(cuptiActivityFlushAll)(0);
    printf("moved %llu %llu\n", to_device, to_host);
}
