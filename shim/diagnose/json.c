/* Short ways to build and read JSON. */
#include "diagnose/json.h"

#include <iconv.h>
#include <inttypes.h>

#include "model/origin.h"

json_t *json_text(const char *bytes)
{
    static iconv_t filter;
    if (!bytes)
        return NULL;
    if (!filter)
        filter = iconv_open("UTF-8//IGNORE", "UTF-8");
    size_t size = strlen(bytes), room = size;
    char *clean = checked(malloc(size + 1)), *in = (char *)bytes, *out = clean;
    iconv(filter, &in, &size, &out, &room);
    json_t *text = json_stringn(clean, out - clean);
    free(clean);
    return text;
}

void put(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new_nocheck(object, key, value);
}

void put_text(json_t *object, const char *key, const char *bytes)
{
    put(object, key, json_text(bytes));
}

void put_number(json_t *object, const char *key, int64_t number)
{
    put(object, key, json_integer(number));
}

void put_address(json_t *object, const char *key, uint64_t address)
{
    put(object, key, json_sprintf("0x%" PRIx64, address));
}

void put_seconds(json_t *object, const char *key, uint64_t nanoseconds)
{
    uint64_t microseconds = nanoseconds / 1000;
    put(object, key, json_real((double)microseconds / 1e6));
}

void put_flag(json_t *object, const char *key, bool flag)
{
    if (flag)
        put(object, key, json_true());
}

void put_list(json_t *object, const char *key, json_t *array)
{
    if (json_array_size(array))
        put(object, key, array);
    else
        json_decref(array);
}

const char *get_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(get(object, key));
    return text ? text : "";
}

int64_t get_number(const json_t *object, const char *key)
{
    return json_integer_value(get(object, key));
}

double get_real(const json_t *object, const char *key)
{
    return json_number_value(get(object, key));
}

bool get_flag(const json_t *object, const char *key)
{
    return json_is_true(get(object, key));
}

bool get_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(get_text(object, key), text) == 0;
}

bool json_any_object(json_t *value, bool (*visit)(json_t *object, void *data), void *data)
{
    const char *key;
    json_t *member;
    if (json_is_object(value) && visit(value, data))
        return true;
    json_object_foreach (value, key, member)
        if (json_any_object(member, visit, data))
            return true;
    EACH_ITEM (item, value)
        if (json_any_object(item, visit, data))
            return true;
    return false;
}
