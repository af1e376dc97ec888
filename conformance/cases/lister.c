#include "conformance/cases/lister.h"

#include <stdlib.h>
#include <string.h>

#include "conformance/cases/shapes.h"

static bool passes(const char *filter, const char *name) {
  bool wanted = false, any_wanted = false;
  for (const char *part = filter ? filter : ""; *part; part += *part == ',') {
    const bool unwanted = *part == '-';
    part += unwanted;
    const size_t length = strcspn(part, ",");
    const bool found = length && memmem(name, strlen(name), part, length);
    if (found && unwanted) return false;
    wanted |= found;
    any_wanted |= length && !unwanted;
    part += length;
  }
  return wanted || !any_wanted;
}

static void complete(conf_case *spec) {
  if (spec->length) {
    spec->rank = 1;
    spec->shape[0] = spec->length;
  } else if (spec->listed_shape) {
    spec->rank = conf_listed_shapes[spec->listed_shape].rank;
    memcpy(spec->shape, conf_listed_shapes[spec->listed_shape].shape, sizeof spec->shape);
  }
  if (!spec->in) spec->in = FP8D_F32;
  if (!spec->out) spec->out = FP8D_F32;
  if (!spec->format) spec->format = FP8D_E4M3FN;
  if (!spec->x_format) spec->x_format = FP8D_E5M2;
  if (!spec->tensors) spec->tensors = 1;
  if (!spec->steps) spec->steps = 1;
}

void conf_list_one(conf_lister *lister, conf_case spec) {
  const conf_options *options = lister->options;
  spec.group = lister->group;
  spec.index = lister->index++;
  spec.seed = conf_case_random(&lister->random);
  complete(&spec);
  if (lister->status != FP8D_OK) return;
  if (options->filter && !passes(options->filter, conf_case_name(&spec).text)) return;
  if (lister->chosen++ % (options->parts > 0 ? options->parts : 1) != options->part) return;
  lister->status = lister->visit(lister->context, &spec, lister->error);
}

static void list_row(conf_lister *lister, conf_case spec, const conf_axis *axes, int count,
                     const int *row) {
  for (int a = 0; a < count; a++)
    *(int *)((char *)&spec + axes[a].offset) |= axes[a].values[row[a]];
  conf_list_one(lister, spec);
}

typedef struct pairing {
  const conf_axis *axes;
  int count;
  int row[CONF_MAX_AXES]; /* a value's index for each axis, or -1 */
  /* Bit w of [a][v][b]: some row had value v on axis a and value w on axis b. */
  uint64_t seen[CONF_MAX_AXES][CONF_MAX_AXIS_VALUES][CONF_MAX_AXES];
} pairing;

static int new_pairs(const pairing *p, int axis, int value) {
  int pairs = 0;
  for (int b = 0; b < p->count; b++)
    pairs += p->row[b] >= 0 && !(p->seen[axis][value][b] >> p->row[b] & 1);
  return pairs;
}

/* Gives each open axis, from a random one on, the value that makes the most new pairs. */
static void complete_row(pairing *p, uint64_t *random) {
  const int first_axis = (int)(conf_case_random(random) >> 40);
  for (int i = 0; i < p->count; i++) {
    const int axis = (first_axis + i) % p->count, values = p->axes[axis].count;
    if (p->row[axis] >= 0) continue;
    int best = (int)(conf_case_random(random) % (uint64_t)values), most = new_pairs(p, axis, best);
    for (int start = best, k = 1; k < values; k++) {
      const int value = (start + k) % values, pairs = new_pairs(p, axis, value);
      if (pairs <= most) continue;
      most = pairs;
      best = value;
    }
    p->row[axis] = best;
  }
  for (int a = 0; a < p->count; a++)
    for (int b = 0; b < p->count; b++) p->seen[a][p->row[a]][b] |= (uint64_t)1 << p->row[b];
}

static void cover_two_axes(conf_lister *lister, const conf_case *base, pairing *p, int a, int b) {
  for (int v = 0; v < p->axes[a].count; v++)
    for (int w = 0; w < p->axes[b].count; w++) {
      if (p->seen[a][v][b] >> w & 1) continue;
      memset(p->row, -1, sizeof p->row);
      p->row[a] = v;
      p->row[b] = w;
      complete_row(p, &lister->random);
      list_row(lister, *base, p->axes, p->count, p->row);
    }
}

void conf_list_pairs(conf_lister *lister, conf_case base, const conf_axis *axes, int count) {
  pairing *p = calloc(1, sizeof *p);
  if (!p) {
    lister->status = fp8_fail_memory(lister->error);
    return;
  }
  p->axes = axes;
  p->count = count;
  for (int a = 0; a < count; a++)
    for (int b = a + 1; b < count; b++) cover_two_axes(lister, &base, p, a, b);
  free(p);
}

void conf_list_all(conf_lister *lister, conf_case base, const conf_axis *axes, int count) {
  if (lister->options->level == CONF_LEVEL_QUICK && count > 2) {
    conf_list_pairs(lister, base, axes, count);
    return;
  }
  int row[CONF_MAX_AXES] = {0};
  for (int carried = 0; carried < count;) {
    list_row(lister, base, axes, count, row);
    for (carried = 0; carried < count && ++row[carried] == axes[carried].count; carried++)
      row[carried] = 0;
  }
}
