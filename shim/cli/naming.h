/* Gives stacks their names before they enter the model. */
#pragma once

#include "model/model.h"

void naming_add_module(struct symbols *symbols, const struct event *event);
void naming_add_stack(struct symbols *symbols, struct model *model, const struct event *event);
