/* From dicts with the fields of fp8d_op to operations. */
#include "client/python/native/native.h"

typedef enum field_type {
  KIND,
  LIST,
  OPTION,
  TILE,
  DTYPE,
  TEXT,
  FLOAT,
  DOUBLE,
  INT32,
  INT64
} field_type;

typedef struct field {
  const char *name;
  field_type type;
  size_t where; /* a role for a list, a bit for an option, else an offset */
} field;

/* clang-format off */
#define ROLE(NAME, name) {#name, LIST, FP8_##NAME},
#define NAMED(name, type) {#name, type, offsetof(fp8d_op, name)}
#define NUMBER(name) NAMED(name, _Generic((fp8d_op){0}.name, \
    float: FLOAT, double: DOUBLE, int32_t: INT32, int64_t: INT64))

static const field fields[] = {
  NAMED(kind, KIND), FP8_ROLES(ROLE) NAMED(tile, TILE), NAMED(x_tile, TILE),
  NAMED(format, DTYPE), NAMED(dtype, DTYPE), NAMED(backward_format, DTYPE), NAMED(recipe, TEXT),
  NUMBER(epsilon), NUMBER(maximum), NUMBER(factor), NUMBER(max_norm), NUMBER(lr),
  NUMBER(adam_epsilon), NUMBER(weight_decay), NUMBER(margin), NUMBER(beta1), NUMBER(beta2),
  NUMBER(slot), NUMBER(slots), NUMBER(backward_slots), NUMBER(history),
  {"pow2", OPTION, FP8D_POW2},
  {"no_saturate", OPTION, FP8D_NO_SATURATE},
  {"mx_floor", OPTION, FP8D_MX_FLOOR},
  {"accumulate", OPTION, FP8D_ACCUMULATE},
  {"nan_is_inf", OPTION, FP8D_NAN_IS_INF},
  {"from_scale", OPTION, FP8D_FROM_SCALE},
  {"squares", OPTION, FP8D_SQUARES},
  {"l2_decay", OPTION, FP8D_L2_DECAY},
  {"keep_step", OPTION, FP8D_KEEP_STEP},
  {"most_recent", OPTION, FP8D_MOST_RECENT},
  {"keep_transpose", OPTION, FP8D_KEEP_TRANSPOSE},
  {"mx", OPTION, FP8D_MX},
  {"no_scales", OPTION, FP8D_NO_SCALES},
};
/* clang-format on */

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

bool fp8_python_batch_prepare(void) {
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    if (!add_name(&field_names, fields[i].name, (long)i)) return false;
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

bool fp8_python_batch_keep(fp8_python_batch *batch, PyObject *object) {
  if (!object) return false;
  fp8_python_kept *node = fp8_arena_alloc(&batch->arena, 1, sizeof *node);
  if (!node) {
    Py_DECREF(object);
    PyErr_NoMemory();
    return false;
  }
  *node = (fp8_python_kept){object, batch->kept};
  batch->kept = node;
  return true;
}

/* A list or tuple as a tuple that the batch keeps, which no other thread can change. */
static PyObject *freeze(fp8_python_batch *batch, PyObject *sequence) {
  PyObject *tuple = PySequence_Tuple(sequence);
  return fp8_python_batch_keep(batch, tuple) ? tuple : NULL;
}

static void *allocate(fp8_python_batch *batch, size_t count, size_t size) {
  void *items = fp8_arena_alloc(&batch->arena, count, size);
  return items ? memset(items, 0, count * size) : PyErr_NoMemory();
}

static bool read_list(fp8_python_batch *batch, fp8d_op *op, fp8_role role, PyObject *value) {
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
    if (!fp8_python_describe(batch, many ? PyTuple_GetItem(value, i) : value, writes, &tensors[i]))
      return false;
  return true;
}

static bool read_number(field_type type, PyObject *value, void *to) {
  if (type == INT64) return fp8_python_integer(value, to);
  if (type == INT32) {
    int64_t wide;
    if (!fp8_python_integer(value, &wide)) return false;
    *(int32_t *)to = (int32_t)fp8_min(fp8_max(wide, INT32_MIN), INT32_MAX);
    return true;
  }
  const double real = PyFloat_AsDouble(value);
  if (type == FLOAT)
    *(float *)to = (float)real;
  else
    *(double *)to = real;
  return real != -1 || !PyErr_Occurred();
}

static bool read_field(fp8_python_batch *batch, fp8d_op *op, const field *which, PyObject *value) {
  if (which->type == LIST) return read_list(batch, op, (fp8_role)which->where, value);
  if (which->type == OPTION) {
    const int wanted = PyObject_IsTrue(value);
    if (wanted) op->options |= (uint32_t)which->where;
    return wanted >= 0;
  }
  void *to = (char *)op + which->where;
  switch (which->type) {
  case KIND: return true;
  case TILE: return fp8_python_tile(value, to);
  case DTYPE: return fp8_python_dtype(value, to);
  case TEXT: return fp8_python_text(value, to);
  default: return read_number(which->type, value, to);
  }
}

static bool read_named(fp8_python_batch *batch, fp8d_op *op, PyObject *name, PyObject *value) {
  if (value == Py_None) return true;
  const long number = look_up(&field_names, name);
  return number >= 0 && read_field(batch, op, &fields[number], value);
}

static bool read_kind(PyObject *name, fp8d_op *op) {
  const long kind = look_up(&kind_names, name);
  op->size = sizeof *op;
  op->kind = (fp8d_op_kind)kind;
  return kind >= 0;
}

static bool read_op(fp8_python_batch *batch, PyObject *dict, fp8d_op *op) {
  PyObject *name = PyDict_Check(dict) ? PyDict_GetItemString(dict, "kind") : NULL;
  if (!name) {
    PyErr_SetString(PyExc_TypeError, "an operation must come from fp8d.op(kind, ...)");
    return false;
  }
  if (!read_kind(name, op)) return false;
  PyObject *value;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);)
    if (!fp8_python_batch_keep(batch, Py_NewRef(value)) || !read_named(batch, op, name, value))
      return false;
  return true;
}

static void start(fp8_python_batch *batch) {
  *batch = (fp8_python_batch){.arena = spare_arena, .device = -1};
  spare_arena = (fp8_arena){0};
}

static bool add_ops(fp8_python_batch *batch, size_t count) {
  batch->count = count;
  batch->ops = allocate(batch, count, sizeof *batch->ops);
  return batch->ops != NULL;
}

bool fp8_python_batch_read(fp8_python_batch *batch, PyObject *ops) {
  start(batch);
  if (PyDict_Check(ops)) return add_ops(batch, 1) && read_op(batch, ops, batch->ops);
  ops = freeze(batch, ops);
  if (!ops || !add_ops(batch, (size_t)PyTuple_Size(ops))) return false;
  for (size_t i = 0; i < batch->count; i++)
    if (!read_op(batch, PyTuple_GetItem(ops, (Py_ssize_t)i), &batch->ops[i])) return false;
  return true;
}

bool fp8_python_batch_read_keywords(fp8_python_batch *batch, PyObject *names,
                                    PyObject *const *values) {
  start(batch);
  if (!add_ops(batch, 1) || !read_kind(values[0], batch->ops)) return false;
  for (Py_ssize_t i = 1, count = PyTuple_Size(names); i < count; i++)
    if (!read_named(batch, batch->ops, PyTuple_GetItem(names, i), values[i])) return false;
  return true;
}

void fp8_python_batch_free(fp8_python_batch *batch) {
  for (fp8_python_kept *node = batch->kept; node; node = node->next) Py_DECREF(node->object);
  Py_XDECREF(batch->staging);
  fp8_arena_reset(&batch->arena);
  fp8_arena_free(&spare_arena);
  spare_arena = batch->arena;
}
