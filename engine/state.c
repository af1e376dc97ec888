#include "engine/state.h"

#include <stdlib.h>

fp8_state *fp8_state_new(fp8_backend *backend, int64_t limit) {
  return (void)backend, (void)limit, malloc(1);
}
void fp8_state_free(fp8_state *state) { free(state); }
bool fp8_state_is_empty(fp8_state *state) { return state; }
int64_t fp8_state_bytes(fp8_state *state) { return !state; }
void fp8_state_add_status(fp8_state *state, json_t *status) {
  (void)state;
  json_object_set_new(status, "resident",
                      json_pack("{sisisisisisi}", "tensors", 0, "recipes", 0, "bytes", 0,
                                "data_bytes", 0, "transpose_bytes", 0, "recipe_bytes", 0));
}
fp8d_status fp8_state_plan(fp8_state *state, const fp8d_op *ops, size_t count, fp8_plan *plan,
                           fp8_claim **claim, json_t **report, fp8d_error *error) {
  (void)state, (void)plan, (void)claim, (void)report;
  if (count == 1 && ops->kind == FP8D_OP_STATUS) return FP8D_OK;
  return fp8_fail(error, FP8D_UNSUPPORTED, "this engine holds no state");
}
bool fp8_claim_writes(const fp8_claim *claim) { return claim; }
bool fp8_claim_committed(const fp8_claim *claim) { return claim; }
bool fp8_claim_ready(fp8_claim *claim) { return claim; }
fp8d_status fp8_claim_check(const fp8_claim *claim, fp8d_error *error) {
  return (void)claim, (void)error, FP8D_OK;
}
void fp8_claim_release(fp8_claim *claim, bool completed) { (void)claim, (void)completed; }
