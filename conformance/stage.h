/* A fixture in the target's memory: placing it, running it, and comparing what comes back. */
#pragma once

#include "conformance/fixture.h"

/* Set `target` and zero the rest. The memory is kept from one fixture to the next. */
typedef struct conf_stage {
  const conf_target *target;
  char *memory; /* the target's */
  char *image;  /* the same, or a copy if the host cannot address it */
  int64_t capacity, used;
  int guarded; /* buffers below this index have a guard page */
} conf_stage;

#define CONF_GUARD_BYTE 0x7A /* large and finite as a float, so that reading it shows */

/* Copies the fixture's buffers to the target, and gives its batch with the target's addresses. */
fp8d_status conf_stage_set(conf_stage *stage, conf_fixture *fixture, fp8d_op **ops, size_t *count,
                           fp8d_error *error);
/* After the run, whatever its result: makes all of `image` readable and up to date. */
fp8d_status conf_stage_fetch(conf_stage *stage, fp8d_error *error);
void conf_stage_free(conf_stage *stage);

/* Solves the fixture and describes the image's first difference from it; "" if there is none. */
fp8d_status conf_stage_compare(const conf_stage *stage, conf_fixture *fixture,
                               conf_case_text *difference, fp8d_error *error);
