/* Turns the model's races into findings, once for each pair of lines. */
#include "diagnose/races.h"

#include "base/hash.h"
#include "describe/tensors.h"
#include "diagnose/submit.h"
#include "symbols/traits.h"

static json_t *describe_party(const struct model *model, const struct party *party)
{
    struct work work = {.event = party->event,
                        .origin = party->origin,
                        .kernel = party->kernel,
                        .operation = party->operation,
                        .operation_count = party->operation != NULL,
                        .launch = party->launch};
    json_t *described =
        party->is_work ? describe_work(model, &work, FULL) : describe_origin(model, &party->origin, FULL);
    if (!party->is_work && party->event.stream)
        put_number(described, stream, party->event.stream);
    put_flag(described, default_stream, party->event.stream && party->event.stream_kind == STREAM_LEGACY);
    return described;
}

json_t *describe_rival(const struct model *model, const struct work *work)
{
    if (!work->party || !work->party->rival)
        return NULL;
    json_t *rival = describe_party(model, work->party->rival);
    put_number(rival, argument, work->party->rival_at);
    return rival;
}

static json_t *describe_use(const struct model *model, const struct use *use)
{
    json_t *described = describe_party(model, use->party);
    if (!use->party->is_work)
        return described;
    put_address(described, address, use->address);
    put_text(described, access, use->access == WRITES ? "write" : use->access == ONLY_READS ? "read" : NULL);
    if (!use->length)
        put_number(described, argument, use->index);
    return described;
}

/* The line alone, by whatever path it was reached: the user's, or the library's beneath it. */
static uint64_t line_of(const struct origin *origin, bool beneath)
{
    const struct stack *stack = origin->stack;
    const struct frame *place = !stack                                      ? NULL
                                : beneath && stack->via && stack->via->line ? stack->via->line
                                                                            : stack->place;
    if (!place || !place->file || !place->line)
        return origin_site(origin);
    uint64_t hash = place->line;
    for (const char *c = place->file; *c; c++)
        hash = hash_step(hash, *c);
    return hash;
}

static bool comes_from(const struct origin *origin, const char *module)
{
    for (size_t i = 0; origin->stack && i < origin->stack->count; i++)
        if (origin->stack->frames[i].module && strstr(origin->stack->frames[i].module, module))
            return true;
    return false;
}

/* In which the user would mend it. */
static const char *api_of(const struct model *model, const struct race *race)
{
    const struct origin *one = &race->earlier.party->origin, *other = &race->later.party->origin;
    if (race->region->kind == MEMORY_TENSOR || comes_from(one, TORCH_LIBRARY) ||
        comes_from(other, TORCH_LIBRARY))
        return "PyTorch";
    if (comes_from(one, "/cupy") || comes_from(other, "/cupy"))
        return "CuPy";
    return origin_in_runtime(model, one) || origin_in_runtime(model, other) ||
                   origin_in_runtime(model, &race->region->origin)
               ? "runtime"
               : "driver";
}

static json_t *describe_former(const struct model *model, const struct former *former)
{
    struct region tensor = {former->address, former->size, .origin = former->origin, .kind = MEMORY_TENSOR};
    return describe_tensor(model, &tensor);
}

static void report(struct diagnosis *diagnosis, const struct race *race)
{
    static const char *const causes[RACE_CAUSES] = {"reused",    "unallocated", "freed",
                                                    "unwritten", "overwritten", "host-wrote"};
    const struct model *model = diagnosis->model;
    const struct origin *earlier = &race->earlier.party->origin, *later = &race->later.party->origin;
    bool beneath = line_of(earlier, false) == line_of(later, false);
    uint64_t one = line_of(earlier, beneath),
             other = race->cause == RACE_HOST_WROTE ? one : line_of(later, beneath);
    /* A missing record_stream is another mistake than a missing wait between the same lines. */
    struct repeat_key key = {
        FINDING_stream_race, one < other ? one : other,
        hash_step(one < other ? other : one, race->sure + 2 * (race->cause == RACE_REUSED))};
    if (!first_time_of(diagnosis, key, race->cause == RACE_HOST_WROTE ? earlier : later))
        return;
    json_t *finding = begin_finding(diagnosis, FINDING_stream_race, describe_use(model, &race->later));
    finding_show(finding, race->sure);
    put_text(finding, cause, causes[race->cause]);
    put(finding, earlier_use, describe_use(model, &race->earlier));
    put_text(finding, api, api_of(model, race));
    if (race->region->kind == MEMORY_TENSOR)
        put(finding, tensor, describe_tensor(model, race->region));
    else
        put(finding, allocation, describe_block(model, race->region));
    if (race->cause == RACE_REUSED)
        put(finding, former_tensor, describe_former(model, &race->former));
    submit(diagnosis, finding);
}

void races_report(struct diagnosis *diagnosis)
{
    const struct race_list *found = &diagnosis->model->races.found;
    for (size_t i = 0; i < found->count; i++)
        report(diagnosis, &found->items[i]);
}
