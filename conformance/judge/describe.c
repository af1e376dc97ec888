#include "conformance/judge/describe.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_SHOWN = 8 };

typedef struct text {
  char text[160];
} text;

/* The fewest digits that give the f32 back. */
static text number_text(double value) {
  text result;
  if (!isfinite(value))
    return isnan(value) ? (text){"NaN"} : value > 0 ? (text){"Inf"} : (text){"-Inf"};
  for (int digits = 6; digits <= 9; digits++) {
    snprintf(result.text, sizeof result.text, "%.*g", digits, value);
    if (strtof(result.text, NULL) == (float)value) break;
  }
  return result;
}

/* "x[3,17]" */
static text element_text(const judge_case *c, const judge_tensor *in, int64_t index) {
  const fp8d_tensor *tensor = &in->tensor;
  text result;
  if (tensor->rank < 2) {
    snprintf(result.text, sizeof result.text, tensor->rank ? "%s[%" PRId64 "]" : "%s", in->name,
             index);
    return result;
  }
  int64_t row = index / tensor->shape[1];
  const int64_t band = tensor->shape[0] / JUDGE_BANDS;
  if (c->role == JUDGE_LARGE && in->tile.rows != FP8D_ALL)
    row = row / band * (JUDGE_BAND_PITCH / in->tile.rows) + row % band;
  snprintf(result.text, sizeof result.text, "%s[%" PRId64 ",%" PRId64 "]", in->name, row,
           index % tensor->shape[1]);
  return result;
}

json_t *judge_describe_mismatch(const judge_case *c, const judge_question *question,
                                const judge_point *point) {
  const judge_tensor *output = &c->outputs[point->output];
  char input[256] = "";
  if (judge_has_tiles(question) && !point->is_scale) {
    const int length = snprintf(input, sizeof input, ", where %s is %s", c->inputs[0].name,
                                number_text(judge_value_at(c->inputs, point->index)).text);
    if (question->operation != JUDGE_DEQUANTIZE && question->has_scales)
      snprintf(input + length, sizeof input - (size_t)length, " and scales to %.20s",
               number_text(point->scaled).text);
  }
  return json_sprintf("%s is %s, not %s%s (case %s)", element_text(c, output, point->index).text,
                      number_text(point->got).text, number_text(point->wanted).text, input,
                      c->name);
}

/* "x: bf16 [1,32], zero but for x[0,3] = 1.5" */
static json_t *describe_input(const judge_case *c, const judge_tensor *input) {
  char values[MOST_SHOWN * 96] = "";
  int64_t nonzero = 0;
  const int64_t count = fp8_tensor_elements(&input->tensor);
  for (int64_t i = 0; i < count; i++) {
    if (!judge_bits_at(input, i) || nonzero++ >= MOST_SHOWN) continue;
    snprintf(values + strlen(values), sizeof values - strlen(values), "%s%.60s = %.20s",
             *values ? ", " : "", element_text(c, input, i).text,
             number_text(judge_value_at(input, i)).text);
  }
  char more[48] = "";
  if (nonzero > MOST_SHOWN)
    snprintf(more, sizeof more, " and %" PRId64 " more", nonzero - MOST_SHOWN);
  return json_sprintf("%s is %s %s: %s%s%s", input->name, fp8d_dtype_name(input->tensor.dtype),
                      fp8_shape_of(&input->tensor).text,
                      !nonzero          ? "all zero"
                      : nonzero < count ? "zero but for "
                                        : "",
                      values, more);
}

json_t *judge_describe_case(const judge_case *c, const judge_question *question,
                            const ref_rules *rules) {
  json_t *inputs = json_array();
  for (int i = 0; i < c->input_count && c->role != JUDGE_LARGE; i++)
    json_array_append_new(inputs, describe_input(c, &c->inputs[i]));
  judge_point first = {0};
  judge_count_mismatches(c, question, rules, &first);
  return json_pack("{ss s[II] so so}", "case", c->name, "shape", (json_int_t)c->rows,
                   (json_int_t)c->cols, "inputs", inputs, "mismatch",
                   judge_describe_mismatch(c, question, &first));
}

static text percent_text(double share) {
  text result;
  snprintf(result.text, sizeof result.text, share < 0.1 ? "%.2g%%" : "%.0f%%", 100 * share);
  if (share > 10) snprintf(result.text, sizeof result.text, "%.2g times", share);
  return result;
}

static json_t *describe_size(const judge_effects *effects, const judge_question *question) {
  const bool has_codes = question->operation <= JUDGE_CAST;
  if (effects->results_changed == 0 && effects->scales_changed == 0)
    return json_string("It changes nothing for ordinary values.");
  char scales[64] = "";
  if (effects->scales_changed > 0)
    snprintf(scales, sizeof scales, " and %.20s of the scales",
             percent_text(effects->scales_changed).text);
  return json_sprintf(
      "For ordinary values it changes %s of the %s%s, and moves a value by up to %s%s %s.",
      percent_text(effects->results_changed).text, has_codes ? "codes" : "results", scales,
      percent_text(effects->largest_change).text, effects->largest_change > 10 ? "" : " of",
      judge_has_tiles(question) ? "its tile's amax" : "itself");
}

json_t *judge_describe_deviation(ref_deviation deviation, float epsilon, bool is_lacking,
                                 const judge_effects *effects, const judge_question *question) {
  const ref_deviation_info *info = &ref_deviations[deviation];
  const char *mark = strstr(info->text, "EPSILON");
  const text number = mark ? number_text(epsilon) : (text){""};
  const int before = mark ? (int)(mark - info->text) : (int)strlen(info->text);
  return json_pack(
      "{so so sb so sf sf sf sb sb sb so}", "name",
      json_sprintf("%s%s%s%s", is_lacking ? "not-" : "", info->name, mark ? "=" : "", number.text),
      "text",
      json_sprintf("%s%.*s%s%s",
                   is_lacking ? "lacks a rule that it is held to, namely that it " : "", before,
                   info->text, number.text, mark ? mark + strlen("EPSILON") : ""),
      "is_fault", info->is_fault && !is_lacking, "size", describe_size(effects, question),
      "results_changed", effects->results_changed, "scales_changed", effects->scales_changed,
      "largest_change", effects->largest_change, "clips", effects->clips, "gives_nonfinite",
      effects->gives_nonfinite, "hides_nonfinite", effects->hides_nonfinite, "example",
      effects->example_case
          ? judge_describe_mismatch(effects->example_case, question, &effects->example)
          : json_null());
}
