/* Finding a client's socket through channelz, gRPC's interface for looking into its channels. */
#pragma once

#include "proto/grpc/sockets.h"

/* The socket of the channel that was made for `target`. The channel must be connected, have
 * GRPC_ARG_ENABLE_CHANNELZ, and be the only one of that target. Gives a zeroed socket if there is
 * none to be found, as without /proc. */
rpc_socket rpc_channel_socket(const char *target);
