/* The gRPC listener, as the daemon drives it. server/grpc/ implements this, as the target
 * fp8_server_grpc. */
#pragma once

#include "server/service.h"

typedef struct server_remote server_remote;

/* Listens on the option `listen`, after checking the options for TLS, tokens and `insecure`. */
fp8d_status server_remote_start(server_service *service, server_remote **remote, fp8d_error *error);

/* "HOST:PORT", with the port that was bound. */
const char *server_remote_address(const server_remote *remote);

/* Reads the tokens and certificates again. Those that cannot be read stay as they were. */
void server_remote_reload(server_remote *remote);

/* Called on a thread of its own after server_service_drain, while the loop and work items still
 * run. It answers the admitted batches, ends every call and closes every session. */
void server_remote_stop(server_remote *remote);
/* Has that wait no longer for clients. */
void server_remote_cut_off(server_remote *remote);
void server_remote_free(server_remote *remote);
