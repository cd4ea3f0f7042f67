// Hands out handles, reuses them at once as the real driver does, and catches the use of stale ones.
#include "driver.h"

static struct handle *unused[HANDLE_KINDS];

// Handles of no context are listed too, so that a leak checker does not count them against the program.
static struct handle **list_of(CUcontext owner)
{
    static struct handle *unowned;
    return owner ? &owner->handles : &unowned;
}

void *handle_create(enum handle_kind kind, CUcontext owner, void *object, void (*destroy)(void *))
{
    struct handle *handle = unused[kind];
    if (handle)
        unused[kind] = handle->next;
    else
        handle = allocate(sizeof *handle);
    *handle = (struct handle){.kind = kind, .owner = owner, .object = object, .destroy = destroy};
    DL_APPEND(*list_of(owner), handle);
    return handle;
}

void *handle_object(const void *opaque, enum handle_kind kind)
{
    const struct handle *handle = opaque;
    if (!handle || handle->kind != kind)
        return NULL;
    if (handle->state != LIVE) {
        if (kind == STREAM || kind == EVENT)
            die("%s was used after %s was destroyed", kind == STREAM ? "a stream" : "an event",
                handle->state == ORPHANED ? "its context" : "it");
        return NULL;
    }
    if (handle->owner && handle->owner->dying)
        die("a call overlapped the destruction of its context");
    return handle->object;
}

static void retire(struct handle *handle, int state)
{
    DL_DELETE(*list_of(handle->owner), handle);
    handle->state = state;
    if (handle->destroy)
        handle->destroy(handle->object);
    LL_PREPEND(unused[handle->kind], handle);
}

CUresult handle_destroy(void *handle, enum handle_kind kind)
{
    if (!handle_object(handle, kind))
        return CUDA_ERROR_INVALID_HANDLE;
    retire(handle, DESTROYED);
    return CUDA_SUCCESS;
}

void handles_orphan(CUcontext context)
{
    while (context->handles)
        retire(context->handles, ORPHANED);
}
