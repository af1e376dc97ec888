#include "conformance/judge/question.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "conformance/reference/dialects.h"

enum { LARGEST_MULTIPLE = 512 };

/* Entry number `index` of a list such as "a|b|c", and its length. NULL past the last. */
static const char *entry_of(const char *names, int index, size_t *length) {
  for (; index > 0 && names; index--) names = strchr(names, '|') ? strchr(names, '|') + 1 : NULL;
  if (names) *length = strcspn(names, "|");
  return names;
}

static fp8d_status choose(const char *what, const char *names, const char *given, int *index,
                          fp8d_error *error) {
  size_t length;
  const char *name;
  for (*index = 0; (name = entry_of(names, *index, &length)); ++*index)
    if (strlen(given) == length && strncmp(name, given, length) == 0) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s is \"%.40s\", but must be one of %s", what, given,
                  names);
}

static json_t *entry_json(const char *names, int index) {
  size_t length = 0;
  const char *name = entry_of(names, index, &length);
  return json_stringn(name, length);
}

static const char *text_of(const json_t *from, const char *key, const char *otherwise) {
  const char *text = json_string_value(json_object_get(from, key));
  return text ? text : otherwise;
}

static fp8d_status read_scheme(const json_t *from, judge_question *q, fp8d_error *error) {
  const char *format = text_of(from, "format", "e4m3fn");
  const char *scaling = text_of(from, "scaling", NULL);
  q->scheme = (fp8_scheme){.format = fp8d_dtype_from_name(format), .scale_dtype = FP8D_F32};
  const bool is_fp4 = fp8_is_fp4(q->scheme.format);
  if (!fp8_is_format(q->scheme.format) || (is_fp4 && !judge_has_tiles(q)))
    return fp8_fail(error, FP8D_INVALID,
                    "the format is \"%.40s\", but must be e4m3fn, e5m2, e4m3fnuz, e5m2fnuz%s",
                    format, judge_has_tiles(q) ? " or e2m1" : "");
  if (!judge_has_tiles(q))
    return scaling ? fp8_fail(error, FP8D_INVALID, "that operation has no scaling") : FP8D_OK;
  if (!scaling) scaling = is_fp4 && q->operation != JUDGE_CAST ? "nv" : "tensor";
  q->has_scales = strcmp(scaling, "none") != 0;
  if (!q->has_scales && q->operation == JUDGE_QUANTIZE)
    return fp8_fail(error, FP8D_INVALID,
                    "quantize derives scales: with none, the operation is cast");
  if (!q->has_scales) return FP8D_OK;
  FP8_TRY(fp8_scheme_set_scaling(&q->scheme, scaling, error));
  if (q->operation != JUDGE_CAST) return fp8_scheme_check(&q->scheme, error);
  if (q->scheme.scale_dtype == FP8D_F32) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s derives its scales, so the operation is quantize",
                  scaling);
}

static fp8d_status read_dtypes(const char *list, judge_question *q, fp8d_error *error) {
  for (const char *entry = list; *(entry += strspn(entry, ", "));) {
    const int length = (int)strcspn(entry, ", ");
    char name[16];
    snprintf(name, sizeof name, "%.*s", length, entry);
    const fp8d_dtype dtype = fp8d_dtype_from_name(name);
    if (!fp8_is_float(dtype))
      return fp8_fail(error, FP8D_INVALID, "the dtypes must be among f32, f16 and bf16, not \"%s\"",
                      name);
    q->dtypes |= (uint64_t)1 << dtype;
    entry += length;
  }
  return q->dtypes ? FP8D_OK : fp8_fail(error, FP8D_INVALID, "the list of dtypes is empty");
}

static fp8d_status read_multiples(const char *text, judge_question *q, fp8d_error *error) {
  char *end;
  q->row_multiple = 1;
  q->col_multiple = strtoll(text, &end, 10);
  if (*end == 'x') {
    q->row_multiple = q->col_multiple;
    q->col_multiple = strtoll(end + 1, &end, 10);
  }
  const int64_t both[] = {q->row_multiple, q->col_multiple};
  for (int i = 0; i < 2; i++)
    if (*end || both[i] < 1 || LARGEST_MULTIPLE % both[i] != 0)
      return fp8_fail(error, FP8D_INVALID,
                      "the multiple is \"%.40s\", but must be a power of two up to %d, or one each "
                      "for rows and columns",
                      text, LARGEST_MULTIPLE);
  return FP8D_OK;
}

fp8d_status judge_question_read(const json_t *from, judge_question *question, fp8d_error *error) {
  *question = (judge_question){.seed = (uint64_t)json_integer_value(json_object_get(from, "seed")),
                               .is_large = json_is_true(json_object_get(from, "large"))};
  int index;
  FP8_TRY(choose("the operation", JUDGE_OPERATION_NAMES, text_of(from, "op", "quantize"), &index,
                 error));
  question->operation = (judge_operation)index;
  FP8_TRY(choose("values", JUDGE_VALUES_NAMES, text_of(from, "values", "all"), &index, error));
  question->values = (judge_values)index;
  if (question->is_large && !judge_has_tiles(question))
    return fp8_fail(error, FP8D_INVALID, "only quantize, cast and dequantize have a large case");
  FP8_TRY(read_scheme(from, question, error));
  FP8_TRY(read_dtypes(text_of(from, "dtypes", "f32,f16,bf16"), question, error));
  return read_multiples(text_of(from, "multiple_of", "1"), question, error);
}

json_t *judge_question_json(const judge_question *question) {
  const judge_question *q = question;
  char dtypes[32] = "";
  for (const fp8_dtype_info *row = fp8_dtypes; row->dtype; row++)
    if (fp8_is_in_set(row->dtype, q->dtypes))
      snprintf(dtypes + strlen(dtypes), sizeof dtypes - strlen(dtypes), "%s%s", *dtypes ? "," : "",
               row->name);
  const char *scaling = q->has_scales ? fp8_scheme_scaling(&q->scheme) : "none";
  return json_pack("{so ss? ss? ss so so sI sb}", "op",
                   entry_json(JUDGE_OPERATION_NAMES, q->operation), "format",
                   q->operation <= JUDGE_UPDATE ? fp8d_dtype_name(q->scheme.format) : NULL,
                   "scaling", judge_has_tiles(q) ? scaling : NULL, "dtypes", dtypes, "values",
                   entry_json(JUDGE_VALUES_NAMES, q->values), "multiple_of",
                   json_sprintf("%" PRId64 "x%" PRId64, q->row_multiple, q->col_multiple), "seed",
                   (json_int_t)q->seed, "large", q->is_large);
}

ref_scope judge_scope(const judge_question *question) {
  static const ref_scope scopes[] = {REF_IN_PLAIN,  REF_IN_GIVEN, REF_IN_DEQUANTIZE,
                                     REF_IN_UPDATE, REF_IN_NORM,  REF_IN_ADAM};
  if (question->operation != JUDGE_QUANTIZE) return scopes[question->operation];
  if (fp8_scheme_is_mx(&question->scheme)) return REF_IN_MX;
  return fp8_scheme_is_nv(&question->scheme) ? REF_IN_NV : REF_IN_PLAIN;
}

static fp8d_status add_dialect(ref_scope scope, const char *name, ref_rules *rules,
                               fp8d_error *error) {
  char known[256] = "fp8d";
  if (strcmp(name, known) == 0) return FP8D_OK;
  for (const ref_dialect *each = ref_dialects; each->name; each++) {
    const char *list = ref_dialect_list(each, scope);
    if (!list) continue;
    if (strcmp(each->name, name) == 0) {
      ref_rules_add(rules, list);
      return FP8D_OK;
    }
    snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", each->name);
  }
  return fp8_fail(error, FP8D_INVALID,
                  "the dialect is \"%.40s\", but those of this operation and scaling are %s", name,
                  known);
}

fp8d_status judge_rules_of(const judge_question *question, const char *dialect,
                           const char *accepted, ref_rules *rules, fp8d_error *error) {
  *rules = (ref_rules){0};
  if (dialect) FP8_TRY(add_dialect(judge_scope(question), dialect, rules, error));
  const char *wrong = accepted ? ref_rules_add(rules, accepted) : NULL;
  if (wrong)
    return fp8_fail(
        error, FP8D_INVALID,
        "cannot accept \"%.*s\": give a cause's name as a report shows it, such as pow2 "
        "or amax-floor=1e-12",
        (int)fp8_min((int64_t)strcspn(wrong, ","), 40), wrong);
  ref_rules listed = {0};
  if (accepted) ref_rules_add(&listed, accepted);
  for (ref_deviation each = 0; each < REF_DEVIATION_COUNT; each++) {
    if (ref_deviations[each].scope & judge_scope(question)) continue;
    if (listed.has[each])
      return fp8_fail(error, FP8D_INVALID,
                      "cannot accept %s: it is no cause of this operation and scaling",
                      ref_deviations[each].name);
    rules->has[each] = false;
  }
  return FP8D_OK;
}
