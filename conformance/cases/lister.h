/* Turns axes of variation into cases. */
#pragma once

#include "conformance/case.h"

typedef struct fp8_lister {
  const fp8_conformance_options *options;
  fp8_case_visitor visit;
  void *context;
  fp8d_error *error;
  fp8d_status status; /* once it is not FP8D_OK, nothing more is visited */
  const char *group;
  int index;
  int64_t chosen;
  uint64_t random;
} fp8_lister;

/* The values that an int field of fp8_case takes. They are ORed in, so axes can share a field. */
typedef struct fp8_axis {
  size_t offset;
  const int *values;
  int count;
} fp8_axis;

#define FP8_MAX_AXES 32
#define FP8_MAX_AXIS_VALUES 64

#define AXIS(field, ...)                                                                           \
  { offsetof(fp8_case, field), (const int[]){__VA_ARGS__}, FP8_COUNT_OF(((int[]){__VA_ARGS__})) }
#define AXES(...) (const fp8_axis[]){__VA_ARGS__}, FP8_COUNT_OF(((fp8_axis[]){__VA_ARGS__}))

/* Fields left at 0 become one f32 tensor, e4m3fn and one step. */
void fp8_list_one(fp8_lister *lister, fp8_case spec);
/* Few cases that still hold every value of each axis with every value of each other one. */
void fp8_list_pairs(fp8_lister *lister, fp8_case base, const fp8_axis *axes, int count);
/* Every combination; at the quick level, as fp8_list_pairs. */
void fp8_list_all(fp8_lister *lister, fp8_case base, const fp8_axis *axes, int count);

typedef struct fp8_group {
  const char *name;
  void (*list)(fp8_lister *lister);
  fp8_level from;
} fp8_group;

/* Ends with a NULL name. */
extern const fp8_group fp8_groups[];

/* By fp8_case.listed_shape, from 1. */
typedef struct fp8_listed_shape {
  int rank;
  int64_t shape[FP8_CASE_RANK];
} fp8_listed_shape;

extern const fp8_listed_shape fp8_listed_shapes[];
