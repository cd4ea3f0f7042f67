/* Reads a whole stack to find where the user's code ends and CUDA's begins. */
#include "symbols/names.h"
#include "symbols/owners.h"
#include "symbols/stubs.h"
#include "symbols/symbols.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WRAPPER_PREFIX "__wrapper__device_stub_"
#define TORCH_LIBRARY "/torch/lib/lib"

static bool starts_with(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

/* torch.compile makes one with exec() for each kernel. */
static bool is_compiled_launcher(const struct frame *frame)
{
    return starts_with(frame->file, "<string>") && frame->function &&
           strcmp(frame->function, "launcher") == 0;
}

static enum owner owner_by_name(const struct frame *frame)
{
    if (frame->python)
        return is_compiled_launcher(frame) ? OWNER_SYSTEM : python_file_owner(frame->file);
    enum owner owner = module_owner(frame->module);
    if (owner == OWNER_SYSTEM || frame->stub || is_system_source(frame->file) ||
        is_system_function(frame->function))
        return OWNER_SYSTEM;
    /* An installed extension that has line numbers was most likely built by the user. */
    return frame->file ? OWNER_USER : owner;
}

/* NVIDIA's libraries have no line numbers, so nothing outward of such a frame belongs to the call in
 * progress. */
static bool ends_the_call(const struct frame *frame)
{
    return frame->python || (frame->file && owner_by_name(frame) == OWNER_USER);
}

/* The outermost frame of the runtime call in progress, or NULL. The runtime's entry points don't call each
 * other, so a second frame named like one is either an overload from its header or the user's own wrapper. */
static const struct frame *runtime_entry(const struct frame *frames, size_t count)
{
    const struct frame *entry = NULL;
    for (const struct frame *frame = frames; frame < frames + count && !ends_the_call(frame); frame++) {
        bool in_shared_runtime = frame->module && strstr(frame->module, "libcudart");
        if (is_named_like_runtime_call(frame->function) &&
            (!entry || in_shared_runtime || is_system_source(frame->file) ||
             is_named_like_runtime_overload(frame->function)))
            entry = frame;
        else if (entry && !in_shared_runtime)
            break;
    }
    return entry;
}

/* How many of the innermost frames are inside the runtime, or inside a statically linked library that called
 * it. */
static size_t frames_inside_cuda(const struct frame *frames, size_t count)
{
    const struct frame *entry = runtime_entry(frames, count);
    size_t inside = entry ? (size_t)(entry - frames) + 1 : 0;
    for (size_t i = inside + 1; i < count && !ends_the_call(&frames[i - 1]) && !ends_the_call(&frames[i]);
         i++)
        if (is_named_like_library_call(frames[i].function) && frames[i].module && frames[i - 1].module &&
            strcmp(frames[i].module, frames[i - 1].module) == 0)
            return i + 1;
    return inside;
}

/* "fill" in "ns::fill<float, 2>". */
static const char *unqualified(const char *function, size_t *length)
{
    const char *end = function + strcspn(function, "<"), *start = end;
    while (start > function && start[-1] != ':')
        start--;
    *length = end - start;
    return start;
}

static bool same_unqualified(const char *left, const char *right)
{
    size_t left_length, right_length;
    left = unqualified(left, &left_length);
    right = unqualified(right, &right_length);
    return left_length == right_length && memcmp(left, right, left_length) == 0;
}

static bool names_kernel(const struct frame *frame, const char *mangled_kernel)
{
    /* The parameters tell the kernel from a host function that overloads it. A template's are left out,
     * because the host and device compilers may spell them differently. */
    bool exact = starts_with(frame->symbol, "_Z") && !strchr(frame->function, '<');
    char *kernel = exact ? name_demangled(mangled_kernel) : name_without_parameters(mangled_kernel);
    char *function = exact ? name_demangled(frame->symbol) : NULL;
    bool same = kernel && (exact ? function && strcmp(kernel, function) == 0
                                 : same_unqualified(kernel, frame->function));
    free(kernel);
    free(function);
    return same;
}

/* nvcc compiles k<<<>>>() to a call of a host function k, which calls __device_stub_ plus k's mangled name,
 * for a template through __wrapper__device_stub_k. With optimisation k is often a jump and leaves no frame,
 * so the frame after a stub has to be checked by name. */
static bool is_kernel_stand_in(const struct frame *frame, const struct frame *callee)
{
    if (!frame->function || !callee->function)
        return false;
    if (starts_with(callee->function, STUB_PREFIX))
        return names_kernel(frame, callee->function + strlen(STUB_PREFIX));
    const char *wrapper = strstr(callee->function, WRAPPER_PREFIX);
    return wrapper && strchr(frame->function, '<') &&
           same_unqualified(wrapper + strlen(WRAPPER_PREFIX), frame->function);
}

/* PyTorch's libraries show where its Python files are, also in a source tree or a pip --target folder. */
static bool is_beside_torch(const struct frame *frame, const char *torch_library)
{
    return frame->python && frame->file && torch_library &&
           strncmp(frame->file, torch_library,
                   strstr(torch_library, TORCH_LIBRARY) - torch_library + strlen("/torch/")) == 0;
}

void frames_mark_user(struct frame *frames, size_t count)
{
    const char *torch_library = NULL;
    bool has_script = false, has_python = count && frames[count - 1].python, in_interpreter = false;
    for (const struct frame *frame = frames; frame < frames + count && !has_script; frame++) {
        if (frame->module && strstr(frame->module, TORCH_LIBRARY))
            torch_library = frame->module;
        has_script =
            frame->python && owner_by_name(frame) == OWNER_USER && !is_beside_torch(frame, torch_library);
    }

    size_t inside = frames_inside_cuda(frames, count);
    for (size_t i = 0; i < count; i++) {
        /* What called the interpreter, such as a program that embeds it, is further out than the script. */
        in_interpreter = has_python && !frames[i].python &&
                         (in_interpreter || is_interpreter_function(frames[i].function));
        bool folded = i < inside || in_interpreter || is_beside_torch(&frames[i], torch_library);
        enum owner owner = folded ? OWNER_SYSTEM : owner_by_name(&frames[i]);
        frames[i].user = (owner == OWNER_USER || (owner == OWNER_PACKAGE && !has_script)) &&
                         !(i > 0 && is_kernel_stand_in(&frames[i], &frames[i - 1]));
    }
}

const struct frame *frames_site(const struct frame *frames, size_t count)
{
    const struct frame *step = NULL, *python = NULL;
    for (const struct frame *frame = frames; frame < frames + count; frame++) {
        if (frame->user)
            return frame;
        if (!step && (frame->python ? is_generated_by_torch(frame->file) : is_backward_step(frame->function)))
            step = frame;
        if (!python && frame->python)
            python = frame;
    }
    return step ? step : python;
}

const char *frames_caching_allocator(const struct frame *frames, size_t count)
{
    const char *framework = NULL;
    for (size_t i = 0; i < count && !framework; i++)
        framework = caching_allocator_in(frames[i].module, frames[i].function);
    return framework;
}

bool frames_runtime_call(const struct frame *frames, size_t count, char *name, size_t size)
{
    static const char *const launch_steps[] = {"__cudaLaunchKernel", "__cudaGetKernel",
                                               "__cudaPushCallConfiguration", "__cudaPopCallConfiguration"};
    const struct frame *entry = runtime_entry(frames, count);
    if (!entry || size == 0)
        return false;
    const char *function = entry->function;
    for (size_t i = 0; i < sizeof launch_steps / sizeof *launch_steps; i++)
        if (starts_with(function, launch_steps[i]))
            function = "cudaLaunchKernel";
    /* An underscore within the name starts a variant's suffix: _ptsz, _ptds, _v2. */
    size_t lead = strspn(function, "_");
    snprintf(name, size, "%.*s", (int)(lead + strcspn(function + lead, "_<")), function);
    return true;
}
