/* The shapes that cases pick from by number. */
#pragma once

#include "conformance/case.h"

/* By conf_case.listed_shape, from 1. */
typedef struct conf_listed_shape {
  int rank;
  int64_t shape[CONF_CASE_RANK];
} conf_listed_shape;

extern const conf_listed_shape conf_listed_shapes[];

#define SMALL_SHAPES 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
#define MEDIUM_SHAPES 14, 15, 16
#define LARGE_SHAPES 17, 18, 19, 20, 21, 22
