/* Kept plans, on the client's side. */
#pragma once

#include "client/lib/client.h"

/* With the transport held. */
void client_free_plans(fp8d_client *client);
