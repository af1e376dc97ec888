/* Turns axes of variation into cases. */
#pragma once

#include "conformance/case.h"

typedef struct conf_lister {
  const conf_options *options;
  conf_case_visitor visit;
  void *context;
  fp8d_error *error;
  fp8d_status status; /* once it is not FP8D_OK, nothing more is visited */
  const char *group;
  int index;
  int64_t chosen;
  uint64_t random;
} conf_lister;

/* The values that an int field of conf_case takes. They are ORed in, so axes can share a field. */
typedef struct conf_axis {
  size_t offset;
  const int *values;
  int count;
} conf_axis;

#define CONF_MAX_AXES 32
#define CONF_MAX_AXIS_VALUES 64

#define AXIS(field, ...)                                                                           \
  { offsetof(conf_case, field), (const int[]){__VA_ARGS__}, CONF_COUNT_OF(((int[]){__VA_ARGS__})) }
#define AXES(...) (const conf_axis[]){__VA_ARGS__}, CONF_COUNT_OF(((conf_axis[]){__VA_ARGS__}))

/* Fields left at 0 become one f32 tensor, e4m3fn and one step. */
void conf_list_one(conf_lister *lister, conf_case spec);
/* Few cases that still hold every value of each axis with every value of each other one. */
void conf_list_pairs(conf_lister *lister, conf_case base, const conf_axis *axes, int count);
/* Every combination; at the quick level, as conf_list_pairs. */
void conf_list_all(conf_lister *lister, conf_case base, const conf_axis *axes, int count);
