/* Holds anything that runs batches to a plain reference, on one list of seeded cases.
 *
 *   conf_target target = {.run = run_on_client, .context = client};
 *   conf_options options = {.level = CONF_LEVEL_STANDARD};
 *   ck_assert_msg(conf_check(&target, &options, &error) == FP8D_OK, error.message);
 *
 * A case is named like "mixed/quantize/bf16-e4m3fn/row/3x129/#17": its group, then what it runs. */
#pragma once

#include "core/error.h"

/* What is tested. Only `run` is required. */
typedef struct conf_target {
  /* Runs a batch, and returns once its results are complete. */
  fp8d_status (*run)(void *context, const fp8d_op *ops, size_t count, fp8d_error *error);
  /* Memory at `place`, aligned to 64 bytes: one block for all tensors of a case, with guard bytes
   * between them. Without it they are in private host memory, some against guard pages. */
  fp8d_status (*alloc)(void *context, size_t bytes, void **data, fp8d_error *error);
  void (*free)(void *context, void *data);
  /* Copy to and from that memory, and wait. Without them the host can address it. */
  fp8d_status (*upload)(void *context, void *to, const void *from, size_t bytes, fp8d_error *error);
  fp8d_status (*download)(void *context, void *to, const void *from, size_t bytes,
                          fp8d_error *error);
  fp8d_place place; /* FP8D_HOST or FP8D_DEVICE */
  void *context;
  bool may_lack; /* a case that it refuses as FP8D_UNSUPPORTED is skipped, and does not fail */
} conf_target;

typedef enum conf_level {
  CONF_LEVEL_QUICK,    /* a pairwise subset of about 35M elements, for slow targets */
  CONF_LEVEL_STANDARD, /* seconds on a SIMD tier */
  CONF_LEVEL_FULL      /* minutes and 13 GiB: all 2^32 f32 inputs, a tensor of over 2^31 elements */
} conf_level;

/* The strings last until the callback returns. */
typedef struct conf_case_result {
  const char *name;
  const char *failure; /* NULL if it passed; else one line on the first difference or the error */
  const char *minimal; /* with a failure: the smallest case found that fails too, and how */
  int64_t elements;
  double seconds;
  const char *skipped; /* why, if the target does not support it; else NULL */
} conf_case_result;

/* Zero is a valid choice everywhere. */
typedef struct conf_options {
  uint64_t seed;
  /* Comma-separated parts of names. A case runs if its name holds one of them, or there is none,
   * and holds none of those that start with '-': "quantize/,adam/,-mx". */
  const char *filter;
  conf_level level;
  int part, parts;  /* runs every `parts`th case from `part` on, as for tcase_add_loop_test */
  int max_failures; /* stops after that many */
  void (*report)(void *context, const conf_case_result *result);
  void *context;
} conf_options;

typedef struct conf_summary {
  int64_t passed, failed, elements, skipped;
} conf_summary;

/* Runs the chosen cases. A case that fails is only reported and counted; the call itself fails if
 * a part of the filter matches nothing, memory runs out or the target is gone. */
fp8d_status conf_run(const conf_target *target, const conf_options *options, conf_summary *summary,
                     fp8d_error *error);

/* Runs them until one fails, which is FP8D_INTERNAL with the case, seed and difference. */
fp8d_status conf_check(const conf_target *target, const conf_options *options, fp8d_error *error);
