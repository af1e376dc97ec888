/* The gRPC listener, as the daemon drives it. server/grpc/ implements this, as the target
 * fp8_server_grpc. */
#pragma once

#include "server/service.h"

typedef struct fp8_remote fp8_remote;

/* Listens on the option `listen`, after checking the options for TLS, tokens and `insecure`. */
fp8d_status fp8_remote_start(fp8_service *service, fp8_remote **remote, fp8d_error *error);

/* "HOST:PORT", with the port that was bound. */
const char *fp8_remote_address(const fp8_remote *remote);

/* Called on the loop's thread after fp8_service_health has changed. It must not block. */
void fp8_remote_health_changed(fp8_remote *remote);

/* Called on a thread of its own after fp8_service_drain, while the loop and chores still run. It
 * answers the admitted batches, ends every call, closes every session and frees `remote`. */
void fp8_remote_stop(fp8_remote *remote);
