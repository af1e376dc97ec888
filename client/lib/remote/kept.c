#include "client/lib/remote/kept.h"

#include <stdlib.h>

struct client_kept {
  client_kept_plans *plans; /* of the link on which it has a number */
  uint32_t number;          /* or 0 */
  bool is_stored, is_on_device;
  fp8_arena arena;
  proto_layout layout; /* without its blocks */
};

void client_kept_lose_all(client_kept_plans *plans) {
  for (uint32_t number = 1; number <= PROTO_MAX_PLANS; number++) {
    client_kept *kept = plans->by_number[number];
    if (!kept) continue;
    kept->number = 0;
    kept->is_stored = false;
  }
  *plans = (client_kept_plans){0};
}

void client_kept_lose_on_device(client_kept_plans *plans) {
  for (uint32_t number = 1; number <= PROTO_MAX_PLANS; number++) {
    client_kept *kept = plans->by_number[number];
    if (kept && kept->is_on_device) kept->is_stored = false;
  }
}

const proto_layout *client_kept_layout(const client_kept_plans *plans, const client_kept *kept) {
  return kept && kept->is_stored && kept->plans == plans ? &kept->layout : NULL;
}

static void give_up_number(client_kept *kept) {
  if (!kept->number) return;
  client_kept_plans *plans = kept->plans;
  plans->by_number[kept->number] = NULL;
  if (plans->release_count < PROTO_MAX_PLANS)
    plans->releases[plans->release_count++] = kept->number;
  kept->number = 0;
  kept->is_stored = false;
}

static bool take_number(client_kept_plans *plans, client_kept *kept) {
  if (kept->number && kept->plans != plans) give_up_number(kept);
  kept->plans = plans;
  for (uint32_t number = 1; !kept->number && number <= PROTO_MAX_PLANS; number++) {
    if (plans->by_number[number]) continue;
    plans->by_number[number] = kept;
    kept->number = number;
  }
  return kept->number != 0;
}

static bool copy_extents(proto_extents *extents, fp8_arena *arena) {
  extents->items = fp8_arena_copy(arena, extents->items, extents->count, sizeof *extents->items);
  return extents->items != NULL;
}

void client_kept_offer(client_kept_plans *plans, const client_call *call,
                       const proto_layout *layout, Fp8d__V1__Batch *message) {
  if (layout->size > PROTO_PLAN_MEMORY) return;
  if (!*call->kept) *call->kept = calloc(1, sizeof(client_kept));
  client_kept *own = *call->kept;
  if (!own || !take_number(plans, own)) return;
  own->is_on_device = call->summary.has[FP8D_DEVICE];
  fp8_arena_reset(&own->arena);
  own->layout = (proto_layout){layout->size, .inputs = layout->inputs, .outputs = layout->outputs};
  if (copy_extents(&own->layout.inputs, &own->arena) &&
      copy_extents(&own->layout.outputs, &own->arena))
    message->keep_plan = own->number;
}

void client_kept_note_stored(client_kept *kept) { kept->is_stored = true; }

fp8d_status client_kept_encode_run(const client_kept *kept, const client_call *call,
                                   fp8_arena *arena, Fp8d__V1__Batch *message, fp8d_error *error) {
  const size_t count = call->has_new_scalars ? call->count : 0;
  return proto_encode_plan_run(kept->number, call->ops, count, call->deadline_ns, arena, message,
                               error);
}

void client_kept_free(client_kept *kept) {
  give_up_number(kept);
  fp8_arena_free(&kept->arena);
  free(kept);
}
