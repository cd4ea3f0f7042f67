/* Optional calls for a program that gpushim may watch. Link nothing: each does nothing unless the library is
 * preloaded. All are safe from any thread, and keep errno. With Clang, compile as position-independent code,
 * which is its default. */
#ifndef GPUSHIM_H
#define GPUSHIM_H

#ifdef __cplusplus
extern "C" {
#endif

/* Without noplt, GCC lets the linker settle a weak symbol for good in code that is not position-independent.
 */
#if defined(__GNUC__) && __GNUC__ >= 7 && !defined(__clang__)
#define GPUSHIM_WEAK __attribute__((weak, visibility("default"), noplt))
#else
#define GPUSHIM_WEAK __attribute__((weak, visibility("default")))
#endif
GPUSHIM_WEAK void gpushim_name_allocation_v1(const void *pointer, const char *name);
GPUSHIM_WEAK void gpushim_long_running_v1(int change);
GPUSHIM_WEAK void gpushim_long_running_kernel_v1(const char *pattern);
GPUSHIM_WEAK void gpushim_pause_v1(int change);
GPUSHIM_WEAK void gpushim_report_v1(void);
#undef GPUSHIM_WEAK

/* Names the live allocation that holds `pointer`. The first 255 bytes of `name` are copied. NULL or ""
 * removes the name. */
static inline void gpushim_name_allocation(const void *pointer, const char *name)
{
    if (gpushim_name_allocation_v1)
        gpushim_name_allocation_v1(pointer, name);
}

/* Between these two, this thread's calls, and the work that it queues, may take any time. They nest. */
static inline void gpushim_long_running_begin(void)
{
    if (gpushim_long_running_v1)
        gpushim_long_running_v1(1);
}

static inline void gpushim_long_running_end(void)
{
    if (gpushim_long_running_v1)
        gpushim_long_running_v1(-1);
}

/* Kernels whose names match may take any time. The pattern is as in a suppressions file. */
static inline void gpushim_long_running_kernel(const char *pattern)
{
    if (gpushim_long_running_kernel_v1)
        gpushim_long_running_kernel_v1(pattern);
}

/* Between these two, nothing new is recorded or watched, in any thread. They nest. Frees of what was recorded
 * still count, and GPUSHIM_MANAGED_LIMIT still holds. */
static inline void gpushim_pause(void)
{
    if (gpushim_pause_v1)
        gpushim_pause_v1(1);
}

static inline void gpushim_resume(void)
{
    if (gpushim_pause_v1)
        gpushim_pause_v1(-1);
}

/* Asks for the open calls, the streams and the memory in use, on stderr and in the log. It does not wait. */
static inline void gpushim_report(void)
{
    if (gpushim_report_v1)
        gpushim_report_v1();
}

#ifdef __cplusplus
}
#endif

#endif
