/* A scene in the target's memory: placing it, running it, and comparing what comes back. */
#pragma once

#include "conformance/scene.h"

/* Set `target` and zero the rest. The memory is kept from one scene to the next. */
typedef struct fp8_stage {
  const fp8_target *target;
  char *memory; /* the target's */
  char *image;  /* the same, or a copy if the host cannot address it */
  int64_t capacity, used;
  int guarded; /* buffers below this index have a guard page */
} fp8_stage;

#define FP8_GUARD_BYTE 0x7A /* large and finite as a float, so that reading it shows */

/* Copies the scene's buffers to the target, and gives its batch with the target's addresses. */
fp8d_status fp8_stage_set(fp8_stage *stage, fp8_scene *scene, fp8d_op **ops, size_t *count,
                          fp8d_error *error);
/* After the run, whatever its result: makes all of `image` readable and up to date. */
fp8d_status fp8_stage_fetch(fp8_stage *stage, fp8d_error *error);
void fp8_stage_free(fp8_stage *stage);

/* Solves the scene and describes the image's first difference from it; "" if there is none. */
fp8d_status fp8_stage_compare(const fp8_stage *stage, fp8_scene *scene, fp8_case_text *difference,
                              fp8d_error *error);
