/* For a tree without server/grpc/. */
#include "server/remote.h"

fp8d_status fp8_remote_start(fp8_service *service, fp8_remote **remote, fp8d_error *error) {
  (void)service, (void)remote;
  return fp8_fail(error, FP8D_UNSUPPORTED, "--listen: this build has no gRPC");
}

const char *fp8_remote_address(const fp8_remote *remote) { return (void)remote, ""; }
void fp8_remote_health_changed(fp8_remote *remote) { (void)remote; }
void fp8_remote_stop(fp8_remote *remote) { (void)remote; }
