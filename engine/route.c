#include "engine/route.h"

#include <ctype.h>
#include <stdlib.h>

static fp8d_op_kind kind_named(const char *name, size_t length) {
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++) {
    const fp8_op_info *info = fp8_op_info_of(kind);
    if (info && info->computes && strlen(info->name) == length &&
        strncmp(info->name, name, length) == 0)
      return kind;
  }
  return 0;
}

/* Reads "NAME=SIZE", and returns what follows or NULL. */
static const char *parse_rule(const char *text, engine_route *route) {
  const size_t length = strcspn(text, "=");
  const fp8d_op_kind kind = kind_named(text, length);
  if (!kind || !text[length] || !isdigit((unsigned char)text[length + 1])) return NULL;
  char *rest;
  const long long size = strtoll(text + length + 1, &rest, 10);
  static const char units[] = "KMG";
  const char *unit = *rest ? strchr(units, *rest) : NULL;
  const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
  if (size > INT64_MAX >> shift) return NULL;
  route->from_bytes[kind] = fp8_max(size << shift, 1);
  return unit ? rest + 1 : rest;
}

fp8d_status engine_route_parse(const char *text, engine_route *route, fp8d_error *error) {
  if (strcmp(text, "none") == 0) return FP8D_OK;
  const char *rest = parse_rule(text, route);
  while (rest && *rest == ',') rest = parse_rule(rest + 1, route);
  if (rest && !*rest) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "the route '%s' is neither 'none' nor like '" ENGINE_DEFAULT_ROUTE "'", text);
}

bool engine_route_is_set(const engine_route *route) {
  for (int kind = 0; kind < FP8_COMPUTING_KINDS; kind++)
    if (route->from_bytes[kind]) return true;
  return false;
}

bool engine_route_to_gpu(const engine_route *route, const engine_job *job,
                         const fp8_batch_summary *summary) {
  if (route->always || summary->has[FP8D_DEVICE]) return true;
  const fp8_input_sizes sizes =
      job->whole_call ? *job->whole_call : fp8_input_sizes_of(job->ops, job->count);
  for (int kind = 0; kind < FP8_COMPUTING_KINDS; kind++)
    if (route->from_bytes[kind] && sizes.bytes[kind] >= route->from_bytes[kind]) return true;
  return false;
}
