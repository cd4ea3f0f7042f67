// CUPTI's callback API. The subscriber itself is kept by the driver.
#include "names.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static const struct tools *tools;
static char the_subscriber;

static void load_tools(void)
{
    tools = find_tools();
    if (!tools) {
        fputs("simulated CUDA: CUPTI was called with no simulated driver\n", stderr);
        abort();
    }
}

const struct tools *driver_tools(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_tools);
    return tools;
}

static bool is_subscriber(CUpti_SubscriberHandle subscriber)
{
    return (void *)subscriber == &the_subscriber;
}

static uint32_t id_count(CUpti_CallbackDomain domain)
{
    switch (domain) {
    case CUPTI_CB_DOMAIN_DRIVER_API:
        return CUPTI_DRIVER_TRACE_CBID_SIZE;
    case CUPTI_CB_DOMAIN_RUNTIME_API:
        return CUPTI_RUNTIME_TRACE_CBID_SIZE;
    case CUPTI_CB_DOMAIN_RESOURCE:
        return CUPTI_CBID_RESOURCE_SIZE;
    case CUPTI_CB_DOMAIN_SYNCHRONIZE:
        return CUPTI_CBID_SYNCHRONIZE_SIZE;
    default:
        return 0;
    }
}

EXPORT CUptiResult cuptiGetVersion(uint32_t *version)
{
    // CUDA 12.2 came with version 20 of the API.
    *version = SIM_VERSION == 12020 ? 20 : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiGetResultString(CUptiResult result, const char **str)
{
    *str = cupti_error_name(result);
    return *str ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

#if SIM_VERSION >= 12040
EXPORT CUptiResult cuptiGetErrorMessage(CUptiResult result, const char **str)
{
    return cuptiGetResultString(result, str);
}
#endif

EXPORT CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                                  void *userdata)
{
    if (!subscriber || !callback)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (!driver_tools()->subscribe(callback, userdata))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *subscriber = (CUpti_SubscriberHandle)&the_subscriber;
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    if (!is_subscriber(subscriber))
        return CUPTI_ERROR_INVALID_PARAMETER;
    driver_tools()->subscribe(NULL, NULL);
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                       CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
    if (!is_subscriber(subscriber) || cbid >= id_count(domain))
        return CUPTI_ERROR_INVALID_PARAMETER;
    driver_tools()->enable(domain, cbid, enable);
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                     CUpti_CallbackDomain domain)
{
    if (!is_subscriber(subscriber) || !id_count(domain))
        return CUPTI_ERROR_INVALID_PARAMETER;
    for (uint32_t id = 0; id < id_count(domain); id++)
        driver_tools()->enable(domain, id, enable);
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name)
{
    *name = NULL;
    if (cbid < id_count(domain) && domain == CUPTI_CB_DOMAIN_DRIVER_API)
        *name = driver_callback_names[cbid];
    if (cbid < id_count(domain) && domain == CUPTI_CB_DOMAIN_RUNTIME_API)
        *name = runtime_callback_names[cbid];
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}
