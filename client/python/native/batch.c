/* From dicts with the fields of fp8d_op to operations. */
#include "client/python/native/native.h"

/* The keywords of an operation are numbered: its kind, then lists, parameters and options. */
enum {
  KIND_FIELD,
  FIRST_LIST,
  FIRST_PARAMETER = FIRST_LIST + FP8_ROLE_COUNT,
  FIRST_OPTION = FIRST_PARAMETER + FP8_PARAMETER_COUNT,
  FIELD_COUNT = FIRST_OPTION + FP8_OPTION_COUNT
};

static const char *field_name(int field) {
  if (field >= FIRST_OPTION) return fp8_option_names[field - FIRST_OPTION];
  if (field >= FIRST_PARAMETER) return fp8_parameter_table[field - FIRST_PARAMETER].name;
  return field == KIND_FIELD ? "kind" : fp8_role_name(field - FIRST_LIST);
}

enum { SEEN_NAMES = 251 };

/* Numbers by name. Names are also remembered by address, which spares a small call the dict. */
typedef struct index_of_names {
  const char *what;
  PyObject *numbers;
  struct {
    PyObject *name;
    long number;
  } seen[SEEN_NAMES];
} index_of_names;

/* The GIL guards these. */
static index_of_names field_names = {"field of an operation"}, kind_names = {"operation"};
static fp8_arena spare_arena;

static bool add_name(index_of_names *names, const char *name, long value) {
  if (!names->numbers && !(names->numbers = PyDict_New())) return false;
  PyObject *number = PyLong_FromLong(value);
  const bool added = number && PyDict_SetItemString(names->numbers, name, number) == 0;
  Py_XDECREF(number);
  return added;
}

bool python_batch_prepare(void) {
  for (int field = 0; field < FIELD_COUNT; field++)
    if (!add_name(&field_names, field_name(field), field)) return false;
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++) {
    const fp8_op_info *info = fp8_op_info_of(kind);
    if (info && !add_name(&kind_names, info->name, kind)) return false;
  }
  return true;
}

/* Returns -1 with an exception if `name` is none of them. */
static inline long look_up(index_of_names *names, PyObject *name) {
  const size_t slot = (uintptr_t)name / sizeof(PyObject) % SEEN_NAMES;
  if (names->seen[slot].name == name) return names->seen[slot].number;
  PyObject *number = PyDict_GetItemWithError(names->numbers, name);
  if (!number) {
    if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%R is no %s", name, names->what);
    return -1;
  }
  PyObject *older = names->seen[slot].name;
  names->seen[slot].name = Py_NewRef(name);
  const long found = names->seen[slot].number = PyLong_AsLong(number);
  Py_XDECREF(older);
  return found;
}

/* A list or tuple as a tuple that the batch keeps, which no other thread can change. */
static PyObject *freeze(python_batch *batch, PyObject *sequence) {
  PyObject *tuple = PySequence_Tuple(sequence);
  return python_batch_keep(batch, tuple) ? tuple : NULL;
}

static void *allocate(python_batch *batch, size_t count, size_t size) {
  void *items = fp8_arena_alloc(&batch->arena, count, size);
  return items ? memset(items, 0, count * size) : PyErr_NoMemory();
}

static bool read_list(python_batch *batch, fp8d_op *op, fp8_role role, PyObject *value) {
  const fp8_operand *operand = fp8_operand_of(op->kind, role);
  const bool writes = operand && operand->access & FP8_WRITE;
  const bool many =
      PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS);
  if (many) value = freeze(batch, value);
  if (!value) return false;
  const Py_ssize_t count = many ? PyTuple_Size(value) : 1;
  fp8d_tensor *tensors = allocate(batch, (size_t)count, sizeof *tensors);
  if (!tensors) return false;
  *fp8_op_list(op, role) = (fp8d_list){tensors, (size_t)count};
  for (Py_ssize_t i = 0; i < count; i++)
    if (!python_describe(batch, many ? PyTuple_GetItem(value, i) : value, writes, &tensors[i]))
      return false;
  return true;
}

static bool read_number(fp8_parameter_type type, PyObject *value, void *to) {
  if (type == FP8_PARAMETER_IS_INT64) return python_integer(value, to);
  if (type == FP8_PARAMETER_IS_INT32) {
    int64_t wide;
    if (!python_integer(value, &wide)) return false;
    *(int32_t *)to = (int32_t)fp8_min(fp8_max(wide, INT32_MIN), INT32_MAX);
    return true;
  }
  const double real = PyFloat_AsDouble(value) + 0.0; /* -0 would count as given, but not travel */
  if (type == FP8_PARAMETER_IS_FLOAT)
    *(float *)to = (float)real;
  else
    *(double *)to = real;
  return real != -1 || !PyErr_Occurred();
}

static bool read_parameter(fp8d_op *op, const fp8_parameter_info *parameter, PyObject *value) {
  void *to = (char *)op + parameter->offset;
  switch (parameter->type) {
  case FP8_PARAMETER_IS_TILE: return python_tile(value, to);
  case FP8_PARAMETER_IS_DTYPE: return python_dtype(value, to);
  case FP8_PARAMETER_IS_TEXT: return python_text(value, to);
  default: return read_number(parameter->type, value, to);
  }
}

/* Adds the keyword to `named` if it is a parameter. */
static bool read_named(python_batch *batch, fp8d_op *op, PyObject *name, PyObject *value,
                       fp8_settings *named) {
  if (value == Py_None) return true;
  const long field = look_up(&field_names, name);
  if (field <= KIND_FIELD) return field == KIND_FIELD;
  if (field < FIRST_PARAMETER) return read_list(batch, op, (fp8_role)(field - FIRST_LIST), value);
  if (field < FIRST_OPTION) {
    *named |= FP8_SETTING_AT(field - FIRST_PARAMETER);
    return read_parameter(op, &fp8_parameter_table[field - FIRST_PARAMETER], value);
  }
  const int wanted = PyObject_IsTrue(value);
  if (wanted > 0) op->options |= 1U << (field - FIRST_OPTION);
  return wanted >= 0;
}

/* Unlike a C struct, keywords tell a parameter that is 0 from one that was left out. */
static bool settle_needs(fp8d_op *op, fp8_settings named) {
  if (!fp8_settings_needed(op->kind)) return true;
  const fp8_usage usage = fp8_op_usage(op);
  if (usage.needed & ~named && !usage.ignored) {
    fp8d_error error;
    fp8_error_set(&error, FP8D_INVALID, "the operation %s needs %s", fp8_op_info_of(op->kind)->name,
                  fp8_setting_name(usage.needed & ~named));
    python_raise(&error);
    return false;
  }
  if (usage.needed & ~usage.given) op->options |= FP8D_ALLOW_ZERO;
  return true;
}

static bool read_kind(PyObject *name, fp8d_op *op) {
  const long kind = look_up(&kind_names, name);
  op->size = sizeof *op;
  op->kind = (fp8d_op_kind)kind;
  return kind >= 0;
}

static bool read_op(python_batch *batch, PyObject *dict, fp8d_op *op) {
  PyObject *name = PyDict_Check(dict) ? PyDict_GetItemString(dict, "kind") : NULL;
  if (!name) {
    PyErr_SetString(PyExc_TypeError, "an operation must come from fp8d.op(kind, ...)");
    return false;
  }
  if (!read_kind(name, op)) return false;
  PyObject *value;
  fp8_settings named = 0;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);)
    if (!python_batch_keep(batch, Py_NewRef(value)) || !read_named(batch, op, name, value, &named))
      return false;
  batch->names_state |= op->recipe != NULL;
  return settle_needs(op, named);
}

static void start(python_batch *batch) {
  *batch = (python_batch){.arena = spare_arena, .device = -1};
  spare_arena = (fp8_arena){0};
}

static bool add_ops(python_batch *batch, size_t count) {
  batch->count = count;
  batch->ops = allocate(batch, count, sizeof *batch->ops);
  return batch->ops != NULL;
}

bool python_batch_read(python_batch *batch, PyObject *ops) {
  start(batch);
  if (PyDict_Check(ops)) return add_ops(batch, 1) && read_op(batch, ops, batch->ops);
  ops = freeze(batch, ops);
  if (!ops || !add_ops(batch, (size_t)PyTuple_Size(ops))) return false;
  for (size_t i = 0; i < batch->count; i++)
    if (!read_op(batch, PyTuple_GetItem(ops, (Py_ssize_t)i), &batch->ops[i])) return false;
  return true;
}

bool python_batch_read_keywords(python_batch *batch, PyObject *names, PyObject *const *values) {
  start(batch);
  if (!add_ops(batch, 1) || !read_kind(values[0], batch->ops)) return false;
  fp8_settings named = 0;
  for (Py_ssize_t i = 1, count = PyTuple_Size(names); i < count; i++)
    if (!read_named(batch, batch->ops, PyTuple_GetItem(names, i), values[i], &named)) return false;
  batch->names_state |= batch->ops->recipe != NULL;
  return settle_needs(batch->ops, named);
}

int python_batch_traverse(const python_batch *batch, visitproc visit, void *arg) {
  for (const python_kept *node = batch->kept; node; node = node->next) Py_VISIT(node->object);
  Py_VISIT(batch->staging);
  Py_VISIT(batch->written_tuple);
  return 0;
}

void python_batch_free(python_batch *batch) {
  for (python_kept *node = batch->kept; node; node = node->next) Py_DECREF(node->object);
  Py_XDECREF(batch->staging);
  Py_XDECREF(batch->written_tuple);
  fp8_arena_reset(&batch->arena);
  fp8_arena_free(&spare_arena);
  spare_arena = batch->arena;
}
