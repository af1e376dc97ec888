#include "conformance/judge/cases.h"

#include "conformance/judge/maker.h"

fp8d_status judge_make_cases(const judge_question *question, fp8_arena *arena, judge_case **first,
                             fp8d_error *error) {
  static const fp8d_dtype dtypes[] = {FP8D_F32, FP8D_BF16, FP8D_F16};
  judge_maker maker = {question, arena, first, .error = error};
  *first = NULL;
  ref_prepare();
  if (question->operation == JUDGE_UPDATE) judge_make_update_cases(&maker);
  for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
    if (judge_has_tiles(question)) judge_make_tiled_cases(&maker, dtypes[i]);
    if (question->operation == JUDGE_NORM) judge_make_norm_cases(&maker, dtypes[i]);
    if (question->operation == JUDGE_ADAM) judge_make_adam_cases(&maker, dtypes[i]);
  }
  return maker.status;
}
