/* A client's pool of buffers. Touching new memory takes several times as long as filling it with a
 * cast, so a buffer that is released stays mapped for the next result. */
#pragma once

#include "client/lib/client.h"

/* With the transport held: frees the idle buffers. Returns whether it had any. */
bool client_free_idle_buffers(fp8d_client *client);

/* Frees the idle buffers. The others stay valid, and are freed as they are released. */
void client_close_buffers(fp8d_client *client);
