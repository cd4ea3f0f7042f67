/* Hands out hooks in place of the driver's entry points, from dlsym and from cuGetProcAddress. */
#pragma once

#define EXPORT __attribute__((visibility("default")))

/* The real dlsym, on this library's behalf. It leaves nothing for dlerror. */
void *lookup_quietly(void *handle, const char *name);

/* The hook for a driver entry point, or the address itself if it has none. */
void *lookup_hook(void *address);

/* Passes over any preload's definition. */
void *lookup_in_libc(const char *name);
