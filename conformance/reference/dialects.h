/* The rules of well-known libraries, as lists of deviations from ours. */
#pragma once

#include "conformance/reference/deviations.h"

/* Each list is for ref_rules_add, and NULL where the library has no such operation. */
typedef struct ref_dialect {
  const char *name;
  const char *plain, *mx, *nv, *given, *update, *adam;
} ref_dialect;

/* Ends with one that has no name. */
extern const ref_dialect ref_dialects[];

/* The list for a scope of one bit, or NULL. */
const char *ref_dialect_list(const ref_dialect *dialect, ref_scope scope);
