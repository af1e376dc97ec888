/* The plans that a daemon keeps for this link.
 *
 * A plan's first run on a link travels as an ordinary batch that asks the daemon to keep it under a
 * number. Later runs name that number, and bring only the input bytes and the scalars. A plan that
 * the daemon cannot keep is sent anew each time. */
#pragma once

#include "client/lib/transport.h"
#include "proto/codec.h"

typedef struct client_kept client_kept;

/* Zeroed, it has none. */
typedef struct client_kept_plans {
  client_kept *by_number[PROTO_MAX_PLANS + 1];
  uint32_t releases[PROTO_MAX_PLANS]; /* the numbers that the next batch tells the daemon to drop */
  size_t release_count;
} client_kept_plans;

/* The link is gone, and the daemon's copies with it. */
void client_kept_lose_all(client_kept_plans *plans);

/* The daemon has closed some device memory, and dropped the plans that use it. */
void client_kept_lose_on_device(client_kept_plans *plans);

/* The plan's layout if this link's daemon has the plan, else NULL. `kept` may be NULL. */
const proto_layout *client_kept_layout(const client_kept_plans *plans, const client_kept *kept);

/* Has the message ask the daemon to keep it, if that is possible. It may create what the call
 * keeps, or take that from another link. */
void client_kept_offer(client_kept_plans *plans, const client_call *call,
                       const proto_layout *layout, Fp8d__V1__Batch *message);
/* That message has succeeded. */
void client_kept_note_stored(client_kept *kept);

fp8d_status client_kept_encode_run(const client_kept *kept, const client_call *call,
                                   fp8_arena *arena, Fp8d__V1__Batch *message, fp8d_error *error);

void client_kept_free(client_kept *kept);
