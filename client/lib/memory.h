/* The memory from a client's fp8d_alloc. */
#pragma once

#include "client/lib/client.h"

/* With the transport held. */
void client_free_allocations(fp8d_client *client);
