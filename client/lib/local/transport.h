/* The transport to one daemon on this machine, as node.c needs it. */
#pragma once

#include "client/lib/transport.h"

/* Whether the memory is from this transport's `alloc` or `alloc_shared`, or is held by it. */
bool client_local_has_memory(client_transport *transport, const void *data, fp8d_place place);
/* This process's number for the daemon's GPU, or -1. It starts CUDA. */
int client_local_ordinal(client_transport *transport);
const char *client_local_path(const client_transport *transport);
