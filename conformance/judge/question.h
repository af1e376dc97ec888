/* What is judged: an operation, its format and scaling, and the limits of the implementation. */
#pragma once

#include <jansson.h>

#include "conformance/reference/variants.h"
#include "core/scheme.h"

#define JUDGE_OPERATION_NAMES "quantize|cast|dequantize|update-scales|l2norm|adam"
#define JUDGE_VALUES_NAMES "usual|finite|all"

typedef enum judge_operation {
  JUDGE_QUANTIZE, /* with derived scales */
  JUDGE_CAST,     /* with given scales, or none */
  JUDGE_DEQUANTIZE,
  JUDGE_UPDATE,
  JUDGE_NORM,
  JUDGE_ADAM
} judge_operation;

/* Each includes those before it. */
typedef enum judge_values {
  JUDGE_USUAL,  /* as in a healthy model */
  JUDGE_FINITE, /* also tiles of zeros, overflows, and the ends of each dtype's range */
  JUDGE_ALL     /* also Inf and NaN */
} judge_values;

typedef struct judge_question {
  judge_operation operation;
  fp8_scheme scheme;
  bool has_scales; /* false for a cast, or a dequantize, with a scale of 1 */
  uint64_t dtypes; /* bit d for each float dtype d that the implementation takes */
  judge_values values;
  int64_t row_multiple, col_multiple; /* of the shapes that it takes */
  uint64_t seed;
  bool is_large; /* one more case has over 2^31 elements */
} judge_question;

/* From an object of "op", "format", "scaling", "dtypes" ("f32,bf16"), "values", "multiple_of"
 * ("128" for the columns, or "16x128"), "seed" and "large", which may all be absent or null. */
fp8d_status judge_question_read(const json_t *from, judge_question *question, fp8d_error *error);
json_t *judge_question_json(const judge_question *question);

ref_scope judge_scope(const judge_question *question);

static inline bool judge_has_tiles(const judge_question *question) {
  return question->operation <= JUDGE_DEQUANTIZE;
}

/* The rules that answers are held to: those of `dialect`, or ours for NULL, with the deviations of
 * the list `accepted`, which may be NULL. */
fp8d_status judge_rules_of(const judge_question *question, const char *dialect,
                           const char *accepted, ref_rules *rules, fp8d_error *error);
