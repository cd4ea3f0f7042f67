/* Makes the calls of gpushim.h and of the driver that its arguments name, in order. It is also built as C++.
 */
#include <cuda.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpushim.h"

#define CHECK(call) check(call, __LINE__)

static const char spin_code[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                                ".visible .entry spin(\n.param .u64 duration\n)\n{\n"
                                ".reg .u64 deadline, now;\n.reg .pred early;\n"
                                "ld.param.u64 deadline, [duration];\n"
                                "mov.u64 now, %globaltimer;\nadd.u64 deadline, deadline, now;\n"
                                "again:\nmov.u64 now, %globaltimer;\nsetp.lt.u64 early, now, deadline;\n"
                                "@early bra again;\nret;\n}\n";

static CUcontext context;
static CUfunction spin;
static CUdeviceptr block;

static void check(CUresult result, int line)
{
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "line %d: error %d\n", line, result);
    exit(1);
}

static void initialise(void)
{
    CUmodule module;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, spin_code));
    CHECK(cuModuleGetFunction(&spin, module, "spin"));
}

static void *launch(void *milliseconds)
{
    unsigned long long duration = strtoull((const char *)milliseconds, NULL, 10) * 1000000;
    void *parameters[] = {&duration};
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL)); // launched
    return NULL;
}

static int annotate(const char *step, const char *value)
{
    if (!strcmp(step, "name"))
        gpushim_name_allocation((const char *)block + 100, value);
    else if (!strcmp(step, "kernel"))
        gpushim_long_running_kernel(value);
    else if (!strcmp(step, "begin"))
        gpushim_long_running_begin();
    else if (!strcmp(step, "end"))
        gpushim_long_running_end();
    else if (!strcmp(step, "pause"))
        gpushim_pause();
    else if (!strcmp(step, "resume"))
        gpushim_resume();
    else if (!strcmp(step, "report"))
        gpushim_report(); // asked
    else
        return 0;
    return 1;
}

static void use_cuda(const char *step, char *value)
{
    pthread_t thread;
    if (!strcmp(step, "init"))
        initialise();
    else if (!strcmp(step, "allocate") && value)
        CHECK(cuMemAlloc(&block, strtoull(value, NULL, 10))); // allocated
    else if (!strcmp(step, "free"))
        CHECK(cuMemFree(block));
    else if (!strcmp(step, "free-again"))
        cuMemFree(block); // freed again
    else if (!strcmp(step, "launch") && value)
        launch(value);
    else if (!strcmp(step, "thread") && value && pthread_create(&thread, NULL, launch, value) == 0)
        pthread_join(thread, NULL);
    else if (!strcmp(step, "sync"))
        CHECK(cuCtxSynchronize());
    else
        exit(64);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        char *value = strchr(argv[i], '=');
        if (value)
            *value++ = '\0';
        errno = EDOM;
        if (!annotate(argv[i], value))
            use_cuda(argv[i], value);
        else if (errno != EDOM)
            return 65;
    }
    puts("done");
    return 0;
}
