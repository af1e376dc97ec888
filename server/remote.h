/* The gRPC listener, as the daemon drives it. server/grpc/ implements this, as the target
 * fp8_server_grpc. */
#pragma once

#include "server/service.h"

typedef struct server_remote server_remote;

/* Listens on the option `listen`, after checking the options for TLS, tokens and `insecure`. */
fp8d_status server_remote_start(server_service *service, server_remote **remote, fp8d_error *error);

/* "HOST:PORT", with the port that was bound. */
const char *server_remote_address(const server_remote *remote);

/* Called on the loop's thread after server_service_health has changed. It must not block. */
void server_remote_health_changed(server_remote *remote);

/* Called on a thread of its own after server_service_drain, while the loop and work items still
 * run. It answers the admitted batches, ends every call, closes every session and frees `remote`.
 */
void server_remote_stop(server_remote *remote);
