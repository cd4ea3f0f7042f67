/* The lines that open a log: what ran, where, and what is being watched. */
#pragma once

#include "cli/process.h"
#include "output/log.h"

json_t *opening_start(const struct process *process);
void opening_driver(struct log *log, const struct driver_event *driver);
void opening_watching(struct log *log, const char *topic, bool on, const char *detail);
const char *topic_name(enum topic topic);
