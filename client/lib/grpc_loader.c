#include "client/lib/transport.h"

fp8d_status fp8_grpc_open(const char *target, const fp8d_connect_options *options,
                          fp8_transport **transport, fp8d_error *error) {
  (void)target, (void)options, (void)transport;
  return fp8_fail(error, FP8D_UNSUPPORTED, "this build has no gRPC transport");
}
