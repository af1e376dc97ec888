/* From a caller's structs, of whichever version, to a checked call, and running or submitting it.
 */
#pragma once

#include "client/lib/client.h"

/* Sets a call's operations, in memory of its arena, and their summary. */
typedef fp8d_status client_filler(client_call *call, const void *source, fp8d_error *error);

/* fp8d_run's arguments, as the `source` of client_copy_ops. */
typedef struct client_given_ops {
  const fp8d_client *client;
  const fp8d_op *ops;
  size_t count;
} client_given_ops;

/* Brings the operations into this version's structs, checks them, and copies their lists. */
client_filler client_copy_ops;

/* Sets what the caller's options say of a call, and zeroes the rest. */
fp8d_status client_entry_begin(client_entry *entry, fp8_arena *arena,
                               const fp8d_call_options *options, fp8d_error *error);

fp8d_status client_run(fp8d_client *client, client_filler *fill, const void *source,
                       const fp8d_call_options *options, fp8d_error *error);
fp8d_status client_submit(fp8d_client *client, client_filler *fill, const void *source,
                          const fp8d_call_options *options, fp8d_request **request,
                          fp8d_error *error);

/* Blocking calls between which no other call of the client comes. Set `client`, and zero the rest.
 */
typedef struct client_series {
  fp8d_client *client;
  bool has_queue;
} client_series;

fp8d_status client_series_run(client_series *series, const fp8d_op *ops, size_t count,
                              const fp8d_call_options *options, fp8d_error *error);
void client_series_end(client_series *series);
