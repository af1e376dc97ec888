/* From 1.65 on, gRPC logs through Abseil, which has no C interface. */
#include <absl/log/globals.h>

#include "proto/grpc/quiet.h"

void rpc_silence_log(void) { absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal); }
