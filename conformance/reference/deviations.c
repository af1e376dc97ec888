#include "conformance/reference/deviations.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { IS_CHOICE, IS_FAULT };

const ref_deviation_info ref_deviations[REF_DEVIATION_COUNT] = {
#define X(constant, step, scope, kind, name, text) {#step, (REF_IN_##scope), IS_##kind, name, text},
    REF_DEVIATIONS(X)
#undef X
};

const ref_rules ref_our_rules;

bool ref_needs_epsilon(ref_deviation deviation) {
  return strstr(ref_deviations[deviation].text, "EPSILON") != NULL;
}

bool ref_same_step(ref_deviation a, ref_deviation b) {
  return strcmp(ref_deviations[a].step, ref_deviations[b].step) == 0;
}

void ref_rules_set(ref_rules *rules, ref_deviation deviation) {
  for (ref_deviation other = 0; other < REF_DEVIATION_COUNT; other++)
    if (ref_same_step(other, deviation)) rules->has[other] = other == deviation;
}

static bool add_entry(ref_rules *rules, const char *entry) {
  const size_t length = strcspn(entry, ",=");
  for (ref_deviation each = 0; each < REF_DEVIATION_COUNT; each++) {
    const char *name = ref_deviations[each].name;
    if (strlen(name) != length || strncmp(name, entry, length) != 0) continue;
    if (ref_needs_epsilon(each) != (entry[length] == '=')) return false;
    ref_rules_set(rules, each);
    if (!ref_needs_epsilon(each)) return true;
    char *end;
    rules->epsilon = strtof(entry + length + 1, &end);
    return rules->epsilon > 0 && isfinite(rules->epsilon) && (*end == ',' || !*end);
  }
  return false;
}

const char *ref_rules_add(ref_rules *rules, const char *list) {
  for (const char *entry = list + strspn(list, ", "); *entry; entry += strspn(entry, ", ")) {
    if (!add_entry(rules, entry)) return entry;
    entry += strcspn(entry, ",");
  }
  return NULL;
}
