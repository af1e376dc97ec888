#include "conformance/judge/by_files.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "conformance/reference/reference.h"

#define MANIFEST_KEY "fp8d.cases"
#define MANIFEST_FILE "cases.json"

enum { VERSION = 1, MOST_CASES = 4096, MOST_ELEMENTS = 1 << 23 };

static const char *const role_names[] = {"regular", "wide", "ragged"};

typedef struct tensor_name {
  char text[96];
} tensor_name;

static tensor_name name_of(const judge_case *c, const char *prefix, const judge_tensor *tensor) {
  tensor_name name;
  snprintf(name.text, sizeof name.text, "%s.%s%s", c->name, prefix, tensor->name);
  return name;
}

/* ---- Writing --------------------------------------------------------------------------------- */

static json_t *tensors_json(const judge_tensor *tensors, int count) {
  json_t *list = json_array();
  for (const judge_tensor *each = tensors; each < tensors + count; each++) {
    json_t *shape = json_array();
    for (int i = 0; i < each->tensor.rank; i++)
      json_array_append_new(shape, json_integer(each->tensor.shape[i]));
    json_array_append_new(list, json_pack("{ss ss so}", "name", each->name, "dtype",
                                          fp8d_dtype_name(each->tensor.dtype), "shape", shape));
  }
  return list;
}

static json_t *case_json(const judge_case *c) {
  if (c->outcome == JUDGE_SKIPPED)
    return json_pack("{ss ss}", "name", c->name, "reason", c->reason);
  return json_pack("{ss ss sI sI sI ss sb so so}", "name", c->name, "dtype",
                   fp8d_dtype_name(c->dtype), "rows", (json_int_t)c->rows, "cols",
                   (json_int_t)c->cols, "step", (json_int_t)c->step, "role", role_names[c->role],
                   "plain", c->is_plain, "inputs", tensors_json(c->inputs, c->input_count),
                   "outputs", tensors_json(c->outputs, c->output_count));
}

/* To free(). */
static char *manifest_of(const judge_trial *trial) {
  json_t *cases = json_array();
  json_t *skipped = json_array();
  for (const judge_case *c = trial->cases; c; c = c->next)
    json_array_append_new(c->outcome == JUDGE_SKIPPED ? skipped : cases, case_json(c));
  json_t *manifest =
      json_pack("{si so so so}", "version", VERSION, "question",
                judge_question_json(&trial->question), "cases", cases, "skipped", skipped);
  char *text = json_dumps(manifest, 0);
  json_decref(manifest);
  return text;
}

static fp8d_status run_reference(void *context, const fp8d_op *op, fp8d_error *error) {
  (void)context;
  return ref_run(op, NULL, error);
}

/* Calls `visit` on the inputs and the expected outputs of every case that is written. */
typedef fp8d_status tensor_visitor(void *context, const char *name, const fp8d_tensor *tensor,
                                   fp8d_error *error);

static fp8d_status visit_tensors(const judge_trial *trial, tensor_visitor *visit, void *context,
                                 fp8d_error *error) {
  for (const judge_case *c = trial->cases; c; c = c->next) {
    for (int i = 0; i < c->input_count; i++)
      FP8_TRY(visit(context, name_of(c, "", &c->inputs[i]).text, &c->inputs[i].tensor, error));
    for (int i = 0; i < c->output_count; i++)
      FP8_TRY(visit(context, name_of(c, "expected.", &c->outputs[i]).text, &c->outputs[i].tensor,
                    error));
  }
  return FP8D_OK;
}

static fp8d_status save_raw(void *directory, const char *name, const fp8d_tensor *tensor,
                            fp8d_error *error) {
  return judge_save_in(directory, name, ".bin", tensor->data, fp8_tensor_bytes(tensor), error);
}

/* A line for each case, for languages that have no JSON. */
static fp8d_status save_list(const judge_trial *trial, const char *directory, fp8d_error *error) {
  char *text = NULL;
  size_t size;
  FILE *list = open_memstream(&text, &size);
  for (const judge_case *c = trial->cases; list && c; c = c->next) {
    if (c->outcome == JUDGE_SKIPPED) continue;
    const ref_adam_step step = judge_adam_step(c);
    fprintf(list, "%s %s %lld %lld", c->name, fp8d_dtype_name(c->dtype), (long long)c->rows,
            (long long)c->cols);
    if (trial->question.operation == JUDGE_ADAM)
      fprintf(list, " %lld %g %g %g %g %g", (long long)step.number, step.lr, step.beta1, step.beta2,
              step.epsilon, step.weight_decay);
    fputc('\n', list);
  }
  const fp8d_status status = list && fclose(list) == 0 ? judge_save_in(directory, "cases", ".txt",
                                                                       text, (int64_t)size, error)
                                                       : fp8_fail_memory(error);
  free(text);
  return status;
}

/* The directory must be new or empty, or answers to other cases could pass for answers to these. */
static fp8d_status write_directory(const judge_trial *trial, const char *path, const char *manifest,
                                   fp8d_error *error) {
  if (mkdir(path, 0777) != 0 && errno != EEXIST)
    return fp8_fail(error, FP8D_IO, "%s: %s", path, strerror(errno));
  DIR *directory = opendir(path);
  if (!directory) return fp8_fail(error, FP8D_IO, "%s: %s", path, strerror(errno));
  int entries = 0;
  while (entries <= 2 && readdir(directory)) entries++;
  closedir(directory);
  if (entries > 2)
    return fp8_fail(error, FP8D_EXISTS, "%s is not empty: name a new directory", path);
  FP8_TRY(visit_tensors(trial, save_raw, (void *)path, error));
  FP8_TRY(save_list(trial, path, error));
  return judge_save_in(path, MANIFEST_FILE, "", manifest, (int64_t)strlen(manifest), error);
}

typedef struct file_in_progress {
  file_writer *writer;
  const file_entry **entries;
  size_t next;
} file_in_progress;

static fp8d_status declare(void *context, const char *name, const fp8d_tensor *tensor,
                           fp8d_error *error) {
  file_in_progress *to = context;
  return file_writer_add(to->writer, name, fp8_dtype_info_of(tensor->dtype), tensor->rank,
                         tensor->shape, &to->entries[to->next++], error);
}

static fp8d_status fill(void *context, const char *name, const fp8d_tensor *tensor,
                        fp8d_error *error) {
  (void)name;
  file_in_progress *to = context;
  return file_entry_write(to->entries[to->next++], 0, tensor->data, fp8_tensor_bytes(tensor),
                          error);
}

static fp8d_status write_file(judge_trial *trial, const char *path, const char *manifest,
                              fp8d_error *error) {
  size_t count = 0;
  for (const judge_case *c = trial->cases; c; c = c->next)
    count += (size_t)(c->input_count + c->output_count);
  file_in_progress to = {.entries = fp8_arena_alloc(&trial->arena, count, sizeof(file_entry *))};
  json_t *metadata = json_pack("{ss}", MANIFEST_KEY, manifest);
  fp8d_status status =
      to.entries && metadata ? file_writer_new(path, &to.writer, error) : fp8_fail_memory(error);
  if (!status) status = visit_tensors(trial, declare, &to, error);
  if (!status) status = file_writer_begin(to.writer, metadata, error);
  to.next = 0;
  if (!status) status = visit_tensors(trial, fill, &to, error);
  if (!status) status = file_writer_commit(to.writer, error);
  file_writer_close(to.writer);
  json_decref(metadata);
  return status;
}

fp8d_status judge_write_cases(judge_trial *trial, const char *path, fp8d_error *error) {
  for (judge_case *c = trial->cases; c; c = c->next) {
    if (c->outcome == JUDGE_SKIPPED) continue;
    FP8_TRY(judge_answer_by_op(c, &trial->question, run_reference, NULL, error));
    if (c->outcome != JUDGE_ANSWERED)
      return fp8_fail(error, FP8D_INTERNAL, "%s: %s", c->name, c->reason);
  }
  char *manifest = manifest_of(trial);
  if (!manifest) return fp8_fail_memory(error);
  const fp8d_status status = judge_is_directory(path)
                                 ? write_directory(trial, path, manifest, error)
                                 : write_file(trial, path, manifest, error);
  free(manifest);
  return status;
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* A name goes into paths and pages as it is. */
static bool read_name(const json_t *from, judge_case *c) {
  const char *name = json_string_value(json_object_get(from, "name"));
  if (!name || !*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")]) return false;
  return snprintf(c->name, sizeof c->name, "%s", name) < (int)sizeof c->name;
}

static bool read_form(json_t *from, const judge_question *question, judge_case *c) {
  const char *dtype, *role;
  json_int_t rows, cols, step;
  int is_plain;
  if (json_unpack(from, "{ss sI sI sI ss sb}", "dtype", &dtype, "rows", &rows, "cols", &cols,
                  "step", &step, "role", &role, "plain", &is_plain) != 0)
    return false;
  c->dtype = fp8d_dtype_from_name(dtype);
  c->rows = rows;
  c->cols = cols;
  c->step = step;
  c->is_plain = is_plain;
  while (c->role < JUDGE_RAGGED && strcmp(role, role_names[c->role]) != 0) c->role++;
  const int64_t most_rows = judge_has_tiles(question)           ? MOST_ELEMENTS
                            : question->operation == JUDGE_ADAM ? 1
                                                                : JUDGE_LONGEST_HISTORY;
  return fp8_is_float(c->dtype) && rows > 0 && rows <= most_rows && cols > 0 &&
         cols <= MOST_ELEMENTS / rows && step >= 0 && step < INT32_MAX &&
         (cols % 2 == 0 || !fp8_is_fp4(question->scheme.format));
}

static fp8d_status read_list(judge_trial *trial, const judge_source *source, const json_t *list,
                             bool are_skipped, judge_case ***last, fp8d_error *error) {
  if (json_array_size(list) > MOST_CASES)
    return fp8_fail(error, FP8D_LIMIT, "it has over %d cases", MOST_CASES);
  for (size_t i = 0; i < json_array_size(list); i++) {
    json_t *from = json_array_get(list, i);
    judge_case *c = **last =
        fp8_arena_copy(&trial->arena, &(judge_case){.outcome = JUDGE_UNASKED}, 1, sizeof *c);
    if (!c) return fp8_fail_memory(error);
    *last = &c->next;
    if (!read_name(from, c) || (!are_skipped && !read_form(from, &trial->question, c)))
      return fp8_fail(error, FP8D_BAD_FILE, "the description of case number %zu is damaged", i);
    if (are_skipped) {
      const char *reason = json_string_value(json_object_get(from, "reason"));
      c->outcome = JUDGE_SKIPPED;
      snprintf(c->reason, sizeof c->reason, "%s", reason ? reason : "");
      continue;
    }
    FP8_TRY(judge_case_allocate(c, &trial->question, &trial->arena, error));
    for (const judge_tensor *input = c->inputs; input < c->inputs + c->input_count; input++)
      FP8_TRY(judge_source_read(source, name_of(c, "", input).text, &input->tensor, error));
  }
  return FP8D_OK;
}

static fp8d_status read_manifest(judge_trial *trial, const judge_source *source,
                                 const json_t *manifest, fp8d_error *error) {
  const json_int_t version = json_integer_value(json_object_get(manifest, "version"));
  if (version > VERSION)
    return fp8_fail(error, FP8D_UNSUPPORTED, "its cases are from a later release of fp8d");
  if (version < 1)
    return fp8_fail(error, FP8D_BAD_FILE,
                    "it holds no cases to judge by: write them with fp8 vectors --op");
  FP8_TRY(judge_question_read(json_object_get(manifest, "question"), &trial->question, error));
  judge_case **last = &trial->cases;
  FP8_TRY(read_list(trial, source, json_object_get(manifest, "cases"), false, &last, error));
  return read_list(trial, source, json_object_get(manifest, "skipped"), true, &last, error);
}

fp8d_status judge_read_cases(judge_trial *trial, const char *path, fp8d_error *error) {
  judge_source source;
  ref_prepare();
  FP8_TRY(judge_source_open(path, &source, error));
  char manifest_path[PATH_MAX];
  snprintf(manifest_path, sizeof manifest_path, "%s/" MANIFEST_FILE, path);
  json_t *manifest = source.file ? json_loads(file_meta(source.file, MANIFEST_KEY), 0, NULL)
                                 : json_load_file(manifest_path, 0, NULL);
  const fp8d_status status = read_manifest(trial, &source, manifest, error);
  if (status) fp8_error_prefix(error, "%s", path);
  json_decref(manifest);
  file_close(source.file);
  return status;
}

fp8d_status judge_read_answer(void *source, judge_case *c, fp8d_error *error) {
  c->outcome = JUDGE_ANSWERED;
  for (judge_tensor *output = c->outputs; output < c->outputs + c->output_count; output++) {
    const fp8d_status status =
        judge_source_read(source, name_of(c, "", output).text, &output->tensor, error);
    output->is_absent = status == FP8D_NOT_FOUND && output->is_optional;
    if (!status || output->is_absent) continue;
    if (status != FP8D_NOT_FOUND && status != FP8D_INVALID) return status;
    c->outcome = JUDGE_FAILED;
    snprintf(c->reason, sizeof c->reason, "%.250s", error->message);
    break;
  }
  return FP8D_OK;
}
