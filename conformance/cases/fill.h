/* The content of a fixture's tensors. Each function that takes a list returns it. */
#pragma once

#include "conformance/fixture.h"
#include "conformance/reference/numbers.h"

/* A seeded number from 0 to `limit` - 1. */
static inline int64_t conf_pick(conf_fixture *fixture, int64_t limit) {
  return (int64_t)(conf_case_random(&fixture->random) % (uint64_t)limit);
}

fp8d_list conf_fill_with(conf_fixture *fixture, fp8d_list list, conf_fill fill);
fp8d_list conf_fill_value(fp8d_list list, double value);
/* Clears the sign bits of F32 tensors. */
fp8d_list conf_make_positive(fp8d_list list);
/* The case's `scale` in F32 or E8M0 tensors. */
fp8d_list conf_fill_scales(conf_fixture *fixture, fp8d_list list, bool powers_of_two);
/* Puts the case's `plant` at its spot in the whole list. */
fp8d_list conf_plant_in(const conf_fixture *fixture, fp8d_list list);

static inline char *conf_element_of(const fp8d_tensor *tensor, int64_t index) {
  return (char *)tensor->data + index * fp8_dtype_bytes(tensor->dtype);
}
