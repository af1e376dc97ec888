/* fp8 vectors: cases and the reference's results as one safetensors file. docs/conformance.md
 * describes the layout. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/cases.h"
#include "client/cli/question.h"
#include "client/cli/tensors.h"
#include "conformance/fixture.h"
#include "conformance/judge/by_files.h"
#include "files/writer.h"

#define VECTORS_VERSION "1"
#define DEFAULT_FILTER "worked/,every-input/,every-code/,boundaries/,plain/"

/* A buffer of a case, as the file knows it. */
typedef struct stored {
  char name[48]; /* after its first use: "0.scale_inv.2" */
  const fp8d_tensor *first_use;
  bool is_input, is_output;
  const file_entry *before, *after;
} stored;

typedef struct stored_case {
  conf_case spec;
  stored *buffers;
  struct stored_case *next;
} stored_case;

typedef struct vectors {
  fp8_arena *arena;
  file_writer *writer;
  conf_fixture fixture;
  json_t *metadata;
  stored_case *cases, **last;
  int64_t count;
} vectors;

/* Notes the use in `buffers`. */
static json_t *describe_list(stored *buffers, const fp8d_op *op, int number,
                             const fp8_operand *operand) {
  const fp8d_list *list = fp8_op_list(op, operand->role);
  const uint8_t access = fp8_operand_access(op, operand);
  json_t *items = json_array();
  for (size_t i = 0; i < list->count; i++) {
    const fp8d_tensor *tensor = &list->tensors[i];
    if (fp8_tensor_is_none(tensor)) {
      json_array_append_new(items, json_null());
      continue;
    }
    stored *buffer = &buffers[tensor->temp];
    if (!buffer->first_use) {
      *buffer = (stored){.first_use = tensor, .is_input = access & FP8_READ};
      snprintf(buffer->name, sizeof buffer->name, "%d.%s.%zu", number, fp8_role_name(operand->role),
               i);
    }
    buffer->is_output |= !!(access & FP8_WRITE);
    json_t *shape = json_array();
    for (int d = 0; d < tensor->rank; d++)
      json_array_append_new(shape, json_integer(tensor->shape[d]));
    json_t *item = json_pack("{ss so}", "tensor", buffer->name, "shape", shape);
    if (tensor->is_shard)
      json_object_set_new(item, "shard",
                          json_pack("[II]", (json_int_t)tensor->first, (json_int_t)tensor->count));
    json_array_append_new(items, item);
  }
  return items;
}

static void describe_parameters(json_t *to, const fp8d_op *op) {
  for (const fp8_parameter_info *each = fp8_parameter_table;
       each < fp8_parameter_table + FP8_PARAMETER_COUNT; each++) {
    const void *field = (const char *)op + each->offset;
    double value = 0;
    switch (each->type) {
    case FP8_PARAMETER_IS_FLOAT: value = *(const float *)field; break;
    case FP8_PARAMETER_IS_DOUBLE: value = *(const double *)field; break;
    case FP8_PARAMETER_IS_INT32: value = *(const int32_t *)field; break;
    case FP8_PARAMETER_IS_INT64: value = (double)*(const int64_t *)field; break;
    case FP8_PARAMETER_IS_TILE: {
      const fp8d_tile *tile = field;
      json_object_set_new(to, each->name,
                          json_pack("[II]", (json_int_t)tile->rows, (json_int_t)tile->cols));
      break;
    }
    case FP8_PARAMETER_IS_DTYPE: {
      const fp8d_dtype *dtype = field;
      if (*dtype) json_object_set_new(to, each->name, json_string(fp8d_dtype_name(*dtype)));
      break;
    }
    case FP8_PARAMETER_IS_TEXT: break; /* it names resident state, which vectors do not use */
    }
    if (value != 0) json_object_set_new(to, each->name, json_real(value));
  }
  json_t *options = json_array();
  for (int bit = 0; op->options >> bit; bit++)
    if (op->options >> bit & 1) json_array_append_new(options, json_string(fp8_option_names[bit]));
  json_object_set_new(to, "options", options);
}

static json_t *describe_op(stored *buffers, const fp8d_op *op, int number) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  json_t *to = json_pack("{ss}", "kind", info->name);
  describe_parameters(to, op);
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *operand = &info->operands[i];
    if (fp8_op_list(op, operand->role)->count)
      json_object_set_new(to, fp8_role_name(operand->role),
                          describe_list(buffers, op, number, operand));
  }
  return to;
}

static fp8d_status describe_batch(vectors *v, const char *name, stored *buffers,
                                  fp8d_error *error) {
  json_t *batch = json_array();
  for (int i = 0, number = 0; i < v->fixture.op_count; i++)
    if (v->fixture.ops[i].side != CONF_TARGET_ONLY)
      json_array_append_new(batch, describe_op(buffers, &v->fixture.ops[i].op, number++));
  char *text = json_dumps(batch, JSON_COMPACT);
  json_decref(batch);
  const int failed = json_object_set_new(v->metadata, name, json_string(text));
  free(text);
  return failed ? fp8_fail_memory(error) : FP8D_OK;
}

static fp8d_status add_entry(vectors *v, const char *case_name, const char *when,
                             const stored *buffer, const file_entry **entry, fp8d_error *error) {
  fp8d_tensor tensor = *buffer->first_use;
  const int64_t elements =
      conf_fixture_buffer(&v->fixture, &tensor)->bytes / (int64_t)fp8d_dtype_size(tensor.dtype);
  if (fp8_tensor_elements(&tensor) != elements) tensor = fp8_vector(tensor.dtype, elements, NULL);
  char name[sizeof(conf_case_text) + 64];
  snprintf(name, sizeof name, "%s/%s/%s", case_name, when, buffer->name);
  return file_writer_add(v->writer, name, fp8_dtype_info_of(tensor.dtype), tensor.rank,
                         tensor.shape, entry, error);
}

static fp8d_status declare_case(void *context, const conf_case *spec, fp8d_error *error) {
  vectors *v = context;
  FP8_TRY(conf_fixture_build(&v->fixture, spec, error));
  const size_t count = (size_t)v->fixture.buffer_count;
  stored_case *added = fp8_arena_alloc(v->arena, 1, sizeof *added);
  stored *buffers = fp8_arena_alloc(v->arena, count, sizeof *buffers);
  if (!added || !buffers) return fp8_fail_memory(error);
  *added = (stored_case){*spec, memset(buffers, 0, count * sizeof *buffers)};
  *v->last = added;
  v->last = &added->next;
  v->count++;
  const conf_case_text name = conf_case_name(spec);
  FP8_TRY(describe_batch(v, name.text, buffers, error));
  for (stored *buffer = buffers; buffer < buffers + count; buffer++) {
    if (buffer->is_input)
      FP8_TRY(add_entry(v, name.text, "before", buffer, &buffer->before, error));
    if (buffer->is_output) FP8_TRY(add_entry(v, name.text, "after", buffer, &buffer->after, error));
  }
  return FP8D_OK;
}

static fp8d_status write_buffers(const vectors *v, const stored *buffers, bool solved,
                                 fp8d_error *error) {
  for (int i = 0; i < v->fixture.buffer_count; i++) {
    const file_entry *entry = solved ? buffers[i].after : buffers[i].before;
    if (entry) FP8_TRY(file_entry_write(entry, 0, v->fixture.buffers[i].data, entry->bytes, error));
  }
  return FP8D_OK;
}

/* The header comes first, so each case is built twice and only one is in memory at a time. */
static fp8d_status write_file(cli *c, vectors *v) {
  fp8d_error *error = &c->error;
  const conf_options options = cli_case_options(c, DEFAULT_FILTER);
  v->metadata = json_pack("{ss ss so}", "fp8d.vectors", VECTORS_VERSION, "fp8d.level", cli_level(c),
                          "fp8d.seed", json_sprintf("%" PRIu64, options.seed));
  FP8_TRY(cli_new_writer(c, c->arguments[0], &v->writer));
  FP8_TRY(conf_cases_visit(&options, declare_case, v, error));
  FP8_TRY(file_writer_begin(v->writer, v->metadata, error));
  for (const stored_case *each = v->cases; each; each = each->next) {
    FP8_TRY(conf_fixture_build(&v->fixture, &each->spec, error));
    FP8_TRY(write_buffers(v, each->buffers, false, error));
    FP8_TRY(conf_fixture_solve(&v->fixture, NULL, error));
    FP8_TRY(write_buffers(v, each->buffers, true, error));
  }
  FP8_TRY(file_writer_commit(v->writer, error));
  const int64_t bytes = file_writer_bytes(v->writer);
  if (c->json)
    return cli_print_json(c, json_pack("{so sI sI}", "output", cli_json_text(c->arguments[0]),
                                       "cases", (json_int_t)v->count, "bytes", (json_int_t)bytes));
  printf("Wrote %" PRId64 " case%s to %s (%s)\n", v->count, cli_plural(v->count),
         cli_safe(c->arguments[0]).text, cli_size(bytes).text);
  return FP8D_OK;
}

static fp8d_status print_trial(cli *c, const judge_trial *trial) {
  json_int_t counts[2] = {0}; /* written, and skipped */
  for (const judge_case *each = trial->cases; each; each = each->next)
    counts[each->outcome == JUDGE_SKIPPED]++;
  if (c->json)
    return cli_print_json(c, json_pack("{so sI sI}", "output", cli_json_text(c->arguments[0]),
                                       "cases", counts[0], "skipped", counts[1]));
  printf("Wrote %lld cases to %s", counts[0], cli_safe(c->arguments[0]).text);
  printf(counts[1] ? "; %lld more lie outside the limits\n" : "\n", counts[1]);
  return FP8D_OK;
}

static fp8d_status write_for_judge(cli *c) {
  if (cli_has(c, "level") || cli_has(c, "filter"))
    return cli_usage(c, "--level and --filter do not go with --%s", cli_question_option(c));
  if (!judge_is_directory(c->arguments[0])) FP8_TRY(cli_check_output_name(c, c->arguments[0]));
  judge_trial trial = {0};
  fp8d_status status = cli_make_cases(c, &trial);
  if (status == FP8D_OK) status = judge_write_cases(&trial, c->arguments[0], &c->error);
  if (status == FP8D_OK) status = print_trial(c, &trial);
  fp8_arena_free(&trial.arena);
  return status;
}

static fp8d_status run(cli *c) {
  if (cli_question_option(c)) return write_for_judge(c);
  vectors v = {.arena = &c->arena, .last = &v.cases};
  const fp8d_status status = write_file(c, &v);
  file_writer_close(v.writer);
  conf_fixture_free(&v.fixture);
  json_decref(v.metadata);
  return status;
}

CLI_COMMAND(
    vectors, .name = "vectors", .arguments = "OUT", .section = CLI_SERVICE,
    .summary = "Write test cases and their expected results as safetensors",
    .description =
        "For testing other FP8 implementations. The cases are those of fp8 "
        "selftest, and the results come from the reference, so no engine is "
        "used. The file's metadata holds each case's operations as JSON.\n"
        "With --op, --format, --scaling or a limit, it writes the cases of one operation instead, "
        "whose answers fp8 judge checks. OUT may then be a directory, for files of raw bytes.",
    .shared = CLI_JSON, .run = run,
    .options = CLI_OPTIONS(CLI_CASE_OPTIONS(DEFAULT_FILTER),
                           CLI_QUESTION_OPTIONS("Write cases of this operation, for fp8 judge")),
    .examples = CLI_EXAMPLES(
        {"fp8 vectors cases/ --op quantize --scaling row",
         "Raw files, for a kernel that casts by row"},
        {"fp8 vectors casts.safetensors", "Every cast, at every rounding boundary"},
        {"fp8 vectors adam.safetensors --level quick --filter /adam/", "Cases of Adam"}));
