/* The Converter type: the options of a conversion, with its reference opened once. Plans and
 * reports cross to the Python half as JSON text. */
#include "client/python/native/native.h"

#include <stdlib.h>

#include "core/clock.h"
#include "models/build.h"
#include "models/document.h"
#include "models/open.h"
#include "models/planner.h"
#include "models/report_json.h"

typedef struct converter {
  PyObject base;
  PyObject *arguments; /* which the options point into */
  model_convert_options options;
  model_reference reference;
  fp8_arena arena;
} converter;

static bool read_patterns(converter *self, PyObject *tuple, const char *const **list) {
  const Py_ssize_t count = PyTuple_Size(tuple);
  const char **patterns = fp8_arena_alloc(&self->arena, (size_t)count + 1, sizeof *patterns);
  if (!patterns) return PyErr_NoMemory();
  for (Py_ssize_t i = 0; i < count; i++)
    if (!python_text(PyTuple_GetItem(tuple, i), &patterns[i])) return false;
  patterns[count] = NULL;
  *list = patterns;
  return true;
}

static bool read_options(converter *self, PyObject *args) {
  const char *scheme, *loader, *like;
  int pow2, search;
  PyObject *scheme_for, *include, *exclude, *skip;
  if (!PyArg_ParseTuple(args, "spO!O!O!syO!p", &scheme, &pow2, &PyTuple_Type, &include,
                        &PyTuple_Type, &exclude, &PyTuple_Type, &skip, &loader, &like,
                        &PyTuple_Type, &scheme_for, &search))
    return false;
  model_convert_options *options = &self->options;
  *options = (model_convert_options){model_preset_named(scheme), pow2, .no_search = !search};
  if (!model_audience_named(loader, &options->audience))
    return PyErr_Format(PyExc_ValueError, "the loader is %R, not one of " MODEL_AUDIENCE_NAMES,
                        PyTuple_GetItem(args, 5));
  if (!options->preset)
    return PyErr_Format(PyExc_ValueError, "the scheme is %R, not one of " MODEL_PRESET_NAMES,
                        PyTuple_GetItem(args, 0));
  if (!read_patterns(self, scheme_for, &options->scheme_for) ||
      !read_patterns(self, include, &options->include) ||
      !read_patterns(self, exclude, &options->exclude) ||
      !read_patterns(self, skip, &options->skip))
    return false;
  if (!*like) return true;
  fp8d_error error;
  options->reference = &self->reference;
  return model_reference_open(&self->reference, like, &error) == FP8D_OK || python_raise(&error);
}

/* Converter(scheme, pow2, include, exclude, skip, loader, like or b"", scheme_for, search) */
static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  (void)keywords;
  converter *self = (converter *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->arguments = Py_NewRef(args);
  if (read_options(self, args)) return &self->base;
  Py_DECREF(self);
  return NULL;
}

static void destroy(PyObject *object) {
  converter *self = (converter *)object;
  model_reference_close(&self->reference);
  fp8_arena_free(&self->arena);
  Py_XDECREF(self->arguments);
  python_free(object);
}

/* Takes `json`. */
static PyObject *text_of(json_t *json) {
  char *text = json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII);
  json_decref(json);
  PyObject *result = text ? PyUnicode_FromString(text) : PyErr_NoMemory();
  free(text);
  return result;
}

/* ---- A model on disk ------------------------------------------------------------------------- */

static bool goes_on(void *context, int64_t bytes, const pipeline_job *job) {
  (void)bytes, (void)job;
  const fp8d_call_options *options = context;
  return !options->interrupted(options->context);
}

static fp8d_status build(fp8d_client *client, python_call *call, model_rewrite *plan,
                         double max_error, model_outcome *outcome) {
  const int64_t start = fp8_now_ns();
  const pipeline_options options = {call->options.timeout_ms, 0, goes_on, &call->options};
  fp8d_error *error = &call->error;
  pipeline_runner *pipeline;
  model_build building;
  FP8_TRY(pipeline_open(client, &options, &pipeline, error));
  fp8d_status status = model_build_open(&building, plan, outcome->output, error);
  if (status == FP8D_OK) status = model_build_write(&building, pipeline, error);
  if (status == FP8D_OK) status = model_rewrite_check_error(plan, max_error, error);
  if (status == FP8D_OK) status = model_build_publish(&building, error);
  outcome->written = true;
  outcome->resumed_shards = building.resumed_shards;
  outcome->seconds = (double)(fp8_now_ns() - start) / 1e9;
  model_build_close(&building);
  pipeline_close(pipeline);
  return status;
}

/* convert(link, timeout_ms, model, out or b"", dry_run, max_error) gives the report. */
static PyObject *convert(PyObject *object, PyObject *args) {
  const converter *self = (converter *)object;
  python_link *link;
  long long timeout_ms;
  int dry_run;
  double max_error;
  model_checkpoint model;
  model_rewrite plan = {0};
  model_outcome outcome = {&plan};
  python_call call;
  if (!PyArg_ParseTuple(args, "OLyypd", &link, &timeout_ms, &outcome.input, &outcome.output,
                        &dry_run, &max_error) ||
      !python_call_begin(link, &call, timeout_ms))
    return NULL;
  outcome.dry_run = dry_run;
  if (dry_run && !*outcome.output) outcome.output = NULL;
  fp8d_status status = model_open(&model, outcome.input, &call.error);
  if (status == FP8D_OK) status = model_plan_convert(&plan, &model, &self->options, &call.error);
  if (status == FP8D_OK && !dry_run)
    status = build(link->client, &call, &plan, max_error, &outcome);
  PyObject *report =
      python_call_end(link, &call, status, NULL) ? text_of(model_report_json(&outcome)) : NULL;
  model_rewrite_free(&plan);
  model_close(&model);
  return report;
}

/* ---- Tensors in memory ----------------------------------------------------------------------- */

/* From (name, the number of its dtype, shape). The entry points into the tuple and the arena. */
static bool read_entry(PyObject *tuple, fp8_arena *arena, file_entry *entry) {
  int dtype;
  PyObject *shape;
  fp8d_tensor tensor = {0};
  *entry = (file_entry){0};
  if (!PyArg_ParseTuple(tuple, "siO!", &entry->name, &dtype, &PyTuple_Type, &shape) ||
      !python_shape(shape, &tensor))
    return false;
  entry->type = fp8_dtype_info_of((fp8d_dtype)dtype);
  entry->rank = tensor.rank;
  entry->shape = fp8_arena_copy(arena, tensor.shape, FP8D_MAX_RANK, sizeof *tensor.shape);
  fp8d_error error;
  if (!entry->shape) return PyErr_NoMemory();
  return file_entry_measure(entry, &error) == FP8D_OK || python_raise(&error);
}

static PyObject *plan_entries(const converter *self, const char *config_text,
                              const file_entry *entries, size_t count) {
  fp8d_error error;
  json_t *config = NULL, *pieces = NULL;
  model_checkpoint model = {0};
  model_rewrite plan = {0};
  fp8d_status status = FP8D_OK;
  if (*config_text)
    status = model_document_parse(config_text, strlen(config_text), &config, &error);
  else
    config = json_incref(self->reference.model.config);
  if (status == FP8D_OK) status = model_open_entries(&model, config, entries, count, &error);
  if (self->options.reference) model.config_name = self->reference.model.config_name;
  if (status == FP8D_OK) status = model_plan_layers(&plan, &model, &self->options, &error);
  if (status == FP8D_OK) status = model_pieces_json(&plan, &pieces, &error);
  model_rewrite_free(&plan);
  model_close(&model);
  json_decref(config);
  return status == FP8D_OK ? text_of(pieces) : python_raise(&error);
}

/* plan(the config's text, or "" for the reference's; a tuple of entries) gives the pieces. */
static PyObject *plan_layers(PyObject *object, PyObject *args) {
  const char *config_text;
  PyObject *tuples;
  if (!PyArg_ParseTuple(args, "sO!", &config_text, &PyTuple_Type, &tuples)) return NULL;
  fp8_arena arena = {0};
  const Py_ssize_t count = PyTuple_Size(tuples);
  file_entry *entries = fp8_arena_alloc(&arena, (size_t)count, sizeof *entries);
  bool is_read = entries || PyErr_NoMemory();
  for (Py_ssize_t i = 0; entries && is_read && i < count; i++)
    is_read = read_entry(PyTuple_GetItem(tuples, i), &arena, &entries[i]);
  PyObject *pieces =
      is_read ? plan_entries((converter *)object, config_text, entries, (size_t)count) : NULL;
  fp8_arena_free(&arena);
  return pieces;
}

static PyMethodDef methods[] = {
    {"convert", convert, METH_VARARGS}, {"plan", plan_layers, METH_VARARGS}, {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec python_converter_spec = {"fp8d_native.Converter", sizeof(converter), 0,
                                     Py_TPFLAGS_DEFAULT, slots};
