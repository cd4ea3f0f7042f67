/* Short ways to build and read JSON. Reading is forgiving: a missing or mistyped field is "", 0 or false. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Drops bytes that are not UTF-8. NULL gives NULL. */
json_t *json_text(const char *bytes);

/* These take the value, and leave the key out if it is NULL. */
void put(json_t *object, const char *key, json_t *value);
void put_text(json_t *object, const char *key, const char *bytes);
void put_number(json_t *object, const char *key, int64_t number);
void put_address(json_t *object, const char *key, uint64_t address);
void put_seconds(json_t *object, const char *key, uint64_t nanoseconds);

/* Only if true. */
void put_flag(json_t *object, const char *key, bool flag);

/* Takes the array, and leaves the key out if it is empty. */
void put_list(json_t *object, const char *key, json_t *array);

#define get json_object_get
const char *get_text(const json_t *object, const char *key);
int64_t get_number(const json_t *object, const char *key);
double get_real(const json_t *object, const char *key);
bool get_flag(const json_t *object, const char *key);
bool get_is(const json_t *object, const char *key, const char *text);

/* Visits every object in the value, outermost first, until `visit` returns true. */
bool json_any_object(json_t *value, bool (*visit)(json_t *object, void *data), void *data);

#define EACH_ITEM(item, array)                                                                               \
    for (size_t item##_index = 0, item##_go = 1; item##_go && item##_index < json_array_size(array);         \
         item##_index++)                                                                                     \
        for (json_t * (item) = (item##_go = 0, json_array_get(array, item##_index)); !item##_go;             \
             item##_go = 1)
