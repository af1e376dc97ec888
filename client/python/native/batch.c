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

static PyObject *field_numbers, *kind_numbers; /* dicts, by name */
static fp8_arena spare_arena;                  /* guarded by the GIL */

static bool add_number(PyObject *dict, const char *name, long value) {
  PyObject *number = PyLong_FromLong(value);
  const bool added = number && PyDict_SetItemString(dict, name, number) == 0;
  Py_XDECREF(number);
  return added;
}

bool fp8_python_batch_prepare(void) {
  field_numbers = PyDict_New();
  kind_numbers = PyDict_New();
  if (!field_numbers || !kind_numbers) return false;
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    if (!add_number(field_numbers, fields[i].name, (long)i)) return false;
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++) {
    const fp8_op_info *info = fp8_op_info_of(kind);
    if (info && !add_number(kind_numbers, info->name, kind)) return false;
  }
  return true;
}

/* Returns -1 with an exception if `name` is none of them. */
static long look_up(PyObject *numbers, PyObject *name, const char *what) {
  PyObject *number = PyDict_GetItemWithError(numbers, name);
  if (number) return PyLong_AsLong(number);
  if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%R is no %s", name, what);
  return -1;
}

/* A list or tuple as a tuple that the batch keeps, which no other thread can change. */
static PyObject *freeze(fp8_python_batch *batch, PyObject *sequence) {
  PyObject *tuple = PySequence_Tuple(sequence);
  const bool kept = tuple && PyList_Append(batch->kept, tuple) == 0;
  Py_XDECREF(tuple);
  return kept ? tuple : NULL;
}

static void *allocate(fp8_python_batch *batch, size_t count, size_t size) {
  void *items = fp8_arena_alloc(&batch->arena, count, size);
  return items ? memset(items, 0, count * size) : PyErr_NoMemory();
}

static bool read_list(fp8_python_batch *batch, fp8d_op *op, fp8_role role, PyObject *value) {
  const fp8_operand *operand = fp8_operand_of(op->kind, role);
  const bool writes = operand && operand->access & FP8_WRITE;
  const bool many = PyList_Check(value) || PyTuple_Check(value);
  if (many ? !(value = freeze(batch, value)) : PyList_Append(batch->kept, value) < 0) return false;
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
  case TEXT: return PyList_Append(batch->kept, value) == 0 && fp8_python_text(value, to);
  default: return read_number(which->type, value, to);
  }
}

static bool read_op(fp8_python_batch *batch, PyObject *dict, fp8d_op *op) {
  static PyObject *kind_key;
  if (!kind_key && !(kind_key = PyUnicode_InternFromString("kind"))) return false;
  PyObject *name = PyDict_Check(dict) ? PyDict_GetItem(dict, kind_key) : NULL;
  if (!name) {
    PyErr_SetString(PyExc_TypeError, "an operation must come from fp8d.op(kind, ...)");
    return false;
  }
  const long kind = look_up(kind_numbers, name, "operation");
  if (kind < 0) return false;
  op->size = sizeof *op;
  op->kind = (fp8d_op_kind)kind;
  PyObject *value;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);) {
    if (value == Py_None) continue;
    const long number = look_up(field_numbers, name, "field of an operation");
    if (number < 0 || !read_field(batch, op, &fields[number], value)) return false;
  }
  return true;
}

bool fp8_python_batch_read(fp8_python_batch *batch, PyObject *ops) {
  *batch = (fp8_python_batch){.arena = spare_arena, .kept = PyList_New(0), .device = -1};
  spare_arena = (fp8_arena){0};
  const bool single = PyDict_Check(ops);
  if (!batch->kept || (!single && !(ops = freeze(batch, ops)))) return false;
  batch->count = single ? 1 : (size_t)PyTuple_Size(ops);
  batch->ops = allocate(batch, batch->count, sizeof *batch->ops);
  if (!batch->ops) return false;
  for (size_t i = 0; i < batch->count; i++)
    if (!read_op(batch, single ? ops : PyTuple_GetItem(ops, (Py_ssize_t)i), &batch->ops[i]))
      return false;
  return true;
}

void fp8_python_batch_free(fp8_python_batch *batch) {
  fp8_arena_reset(&batch->arena);
  fp8_arena_free(&spare_arena);
  spare_arena = batch->arena;
  Py_XDECREF(batch->kept);
  Py_XDECREF(batch->written);
  Py_XDECREF(batch->staging);
}
