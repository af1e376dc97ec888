/* What a client has in a daemon beyond one link: its last acknowledged change, and its lease. */
#pragma once

#include "client/lib/remote/window.h"

/* Zeroed, it has neither. */
typedef struct client_standing {
  client_mark mark;
  uint64_t lease;
} client_standing;

/* Puts both in the message of a batch that is about to be sent. */
fp8d_status client_standing_present(client_standing *standing, client_batch *batch,
                                    fp8d_error *error);

/* Learns from a batch that has been answered. */
void client_standing_follow(client_standing *standing, const client_batch *batch);
