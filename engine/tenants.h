/* The engine's tenants. Each lasts while it has a link or state. All of this needs the lock. */
#pragma once

#include "engine/internal.h"

/* Counts one more link of the tenant, which may be new. NULL if memory runs out. */
engine_tenant *engine_tenant_join(engine_instance *engine, const char *name);
void engine_tenant_leave(engine_instance *engine, engine_tenant *tenant);
void engine_tenants_free(engine_instance *engine);
