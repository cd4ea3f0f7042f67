// The one slot for a CUPTI subscriber, and the table that the other simulated libraries use.
#include "driver.h"

#define DOMAINS 8
#define IDS 2048

static atomic_bool taken, enabled[DOMAINS][IDS];
static _Atomic(CUpti_CallbackFunc) subscriber;
static void *_Atomic subscriber_data;
static atomic_uint last_correlation;
static _Thread_local bool in_subscriber;

static bool subscribe(CUpti_CallbackFunc callback, void *data)
{
    if (callback && atomic_exchange(&taken, true))
        return false;
    for (int domain = 0; domain < DOMAINS; domain++)
        for (int id = 0; id < IDS; id++)
            enabled[domain][id] = false;
    subscriber_data = data;
    subscriber = callback;
    taken = callback != NULL;
    return true;
}

static void enable(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool on)
{
    if (domain < DOMAINS && id < IDS)
        enabled[domain][id] = on;
}

bool announces(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    return enabled[domain][id];
}

void announce(CUpti_CallbackDomain domain, struct call *call, void *result)
{
    if (in_subscriber)
        die("%s was called inside a CUPTI callback", call->name);
    CUpti_CallbackFunc callback = subscriber;
    if (!callback || !announces(domain, call->id) || (result && !call->announced))
        return;
    if (!result) {
        call->announced = true;
        call->correlation_id = ++last_correlation;
    }
    CUpti_CallbackData data = {.callbackSite = result ? CUPTI_API_EXIT : CUPTI_API_ENTER,
                               .functionName = call->name,
                               .functionParams = call->arguments,
                               .functionReturnValue = result,
                               .symbolName = call->kernel_name,
                               .context = current_context(),
                               .correlationData = &call->correlation_data,
                               .correlationId = call->correlation_id};
    in_subscriber = true;
    callback(subscriber_data, domain, call->id, &data);
    in_subscriber = false;
}

void announce_resource(CUpti_CallbackId id)
{
    CUpti_CallbackFunc callback = subscriber;
    if (callback && announces(CUPTI_CB_DOMAIN_RESOURCE, id))
        callback(subscriber_data, CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){0});
}

static void begin_exit(void)
{
    exiting = true;
}

EXPORT const struct tools sim_tools = {
    .subscribe = subscribe,
    .enable = enable,
    .announce = announce,
    .counters_available = pages_available,
    .count_pages = pages_count,
    .take_page_event = pages_take,
    .take_dropped = pages_take_dropped,
    .current_device = current_device,
    .begin_exit = begin_exit,
};
