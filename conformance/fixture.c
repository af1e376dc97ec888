#include "conformance/fixture.h"

fp8d_status conf_fixture_solve(conf_fixture *fixture, const ref_sum_judge *judge,
                               fp8d_error *error) {
  for (int i = 0; i < fixture->op_count; i++)
    if (fixture->ops[i].side != CONF_TARGET_ONLY)
      FP8_TRY(ref_run(&fixture->ops[i].op, judge, error));
  return FP8D_OK;
}

void conf_fixture_free(conf_fixture *fixture) { fp8_arena_free(&fixture->arena); }
