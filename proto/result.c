/* A batch's result, to its message and back. */
#include "proto/codec.h"

void proto_encode_result(const fp8d_error *error, const char *report, proto_result *result) {
  result->message = (Fp8d__V1__Result)FP8D__V1__RESULT__INIT;
  if (report) result->message.report = (char *)report;
  if (!error || error->status == FP8D_OK) return;
  result->error = (Fp8d__V1__Error)FP8D__V1__ERROR__INIT;
  result->error.status = (Fp8d__V1__Status)error->status;
  result->error.outcome = (Fp8d__V1__Outcome)error->outcome;
  result->error.message = (char *)error->message;
  result->message.error = &result->error;
}

static fp8d_status decode_error(const Fp8d__V1__Error *failure, fp8d_error *error) {
  const bool known = failure->status > 0 && failure->status <= FP8D__V1__STATUS__STATUS_STATE_LOST;
  const fp8d_status status = known ? (fp8d_status)failure->status : FP8D_INTERNAL;
  fp8_error_set(error, status, "%s", failure->message);
  if (error && failure->outcome != FP8D__V1__OUTCOME__OUTCOME_NOT_RUN)
    error->outcome = FP8D_OUTCOME_UNKNOWN;
  return status;
}

fp8d_status proto_decode_result(const Fp8d__V1__Result *result, char **report, fp8d_error *error) {
  if (result->error) return decode_error(result->error, error);
  if (!report || !*result->report) return FP8D_OK;
  *report = strdup(result->report);
  if (*report) return FP8D_OK;
  fp8_error_set(error, FP8D_NO_MEMORY, "out of memory for the report");
  if (error) error->outcome = FP8D_OUTCOME_UNKNOWN;
  return FP8D_NO_MEMORY;
}
