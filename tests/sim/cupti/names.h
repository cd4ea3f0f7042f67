// The names that generate.py takes from CUPTI's headers, and the way to the driver.
#pragma once

#include "tools.h"

extern const char *const driver_callback_names[CUPTI_DRIVER_TRACE_CBID_SIZE];
extern const char *const runtime_callback_names[CUPTI_RUNTIME_TRACE_CBID_SIZE];
const char *cupti_error_name(int code);

// Ends the process if there is no driver, as CUPTI 13.2 does.
const struct tools *driver_tools(void);
