/* What the makers of cases share. */
#pragma once

#include "conformance/judge/case.h"

typedef struct judge_maker {
  const judge_question *question;
  fp8_arena *arena;
  judge_case **last;
  uint64_t random;
  fp8d_status status; /* the first failure, after which no case is made */
  fp8d_error *error;
} judge_maker;

/* Appends a case like `spec`, named "GROUP-DTYPE-NUMBER". Returns it if it is to be filled. Its
 * random numbers follow from the seed and its name alone. */
judge_case *judge_add_case(judge_maker *maker, const char *group, int number, judge_case spec);

uint32_t judge_random(judge_maker *maker, uint32_t limit); /* below the limit */
double judge_uniform(judge_maker *maker);                  /* above 0, and at most 1 */
double judge_gaussian(judge_maker *maker);

float judge_largest(fp8d_dtype dtype);
float judge_least_normal(fp8d_dtype dtype);

/* Stores the nearest value of the tensor's dtype that is finite if `value` is. */
void judge_store(const judge_tensor *to, int64_t index, double value);

void judge_make_tiled_cases(judge_maker *maker, fp8d_dtype dtype);
void judge_make_update_cases(judge_maker *maker);
void judge_make_norm_cases(judge_maker *maker, fp8d_dtype dtype);
void judge_make_adam_cases(judge_maker *maker, fp8d_dtype dtype);
