#include "engine/tenants.h"

#include <search.h>
#include <stdlib.h>

static int compare_names(const void *a, const void *b) {
  return strcmp(((const engine_tenant *)a)->name, ((const engine_tenant *)b)->name);
}

static engine_tenant *add_tenant(engine_instance *engine, const char *name) {
  const size_t size = strlen(name) + 1;
  engine_tenant *tenant = calloc(1, sizeof *tenant + size);
  if (!tenant) return NULL;
  tenant->name = memcpy(tenant + 1, name, size);
  fp8_backend *home = engine->gpu && !engine->follows_tensors ? engine->gpu : engine->cpu;
  tenant->state = resident_state_new(home, engine->options.resident);
  if (tenant->state && tsearch(tenant, &engine->tenants_by_name, compare_names)) {
    LIST_INSERT_HEAD(&engine->tenants, tenant, neighbours);
    return tenant;
  }
  if (tenant->state) resident_state_free(tenant->state);
  free(tenant);
  return NULL;
}

engine_tenant *engine_tenant_join(engine_instance *engine, const char *name) {
  engine_tenant **found =
      tfind(&(engine_tenant){.name = name}, &engine->tenants_by_name, compare_names);
  engine_tenant *tenant = found ? *found : add_tenant(engine, name);
  if (tenant) tenant->links++;
  return tenant;
}

void engine_tenant_leave(engine_instance *engine, engine_tenant *tenant) {
  if (--tenant->links > 0 || !resident_state_is_empty(tenant->state)) return;
  LIST_REMOVE(tenant, neighbours);
  tdelete(tenant, &engine->tenants_by_name, compare_names);
  cuda_event_free(tenant->fence); /* the job that emptied the state has passed it */
  resident_state_free(tenant->state);
  free(tenant);
}

static void free_tenant(void *node) {
  engine_tenant *tenant = node;
  engine_fence_clear(&tenant->fence);
  resident_state_free(tenant->state);
  free(tenant);
}

void engine_tenants_free(engine_instance *engine) {
  tdestroy(engine->tenants_by_name, free_tenant);
}
