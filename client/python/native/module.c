/* The module, and the small conversions that its parts share. */
#include "client/python/native/native.h"

python_hooks python_python;

PyObject *python_raise(const fp8d_error *error) {
  PyObject *exception = PyObject_CallFunction(
      python_python.error, "sNN", fp8d_status_name(error->status),
      PyBool_FromLong(error->outcome == FP8D_OUTCOME_UNKNOWN),
      PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace"));
  if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_XDECREF(exception);
  return NULL;
}

void python_free(PyObject *self) {
  PyObject *type = (PyObject *)Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

bool python_integer(PyObject *object, int64_t *value) {
  *value = PyLong_AsLongLong(object);
  return *value != -1 || !PyErr_Occurred();
}

bool python_dtype(PyObject *object, fp8d_dtype *dtype) {
  PyObject *number = PyObject_GetItem(python_python.dtypes, object);
  if (!number) return false;
  *dtype = (fp8d_dtype)PyLong_AsLong(number);
  Py_DECREF(number);
  return true;
}

bool python_text(PyObject *object, const char **text) {
  Py_ssize_t length;
  *text = PyUnicode_AsUTF8AndSize(object, &length);
  if (!*text) return false;
  if (strlen(*text) == (size_t)length) return true;
  PyErr_Format(PyExc_ValueError, "%R holds a NUL character", object);
  return false;
}

static bool read_scaling(PyObject *object, fp8d_tile *tile, fp8d_dtype *scale_dtype) {
  *scale_dtype = FP8D_F32;
  if (PyTuple_Check(object) && PyTuple_Size(object) == 2)
    return python_integer(PyTuple_GetItem(object, 0), &tile->rows) &&
           python_integer(PyTuple_GetItem(object, 1), &tile->cols);
  if (!PyUnicode_Check(object)) {
    PyErr_Format(PyExc_TypeError, "a scaling is a name or a tuple (rows, cols), not %R", object);
    return false;
  }
  const char *name;
  fp8d_error error;
  if (!python_text(object, &name)) return false;
  if (fp8d_scaling_from_name(name, tile, scale_dtype, &error) == FP8D_OK) return true;
  python_raise(&error);
  return false;
}

bool python_tile(PyObject *object, fp8d_tile *tile) {
  static PyObject *last_name;
  static fp8d_tile last_tile;
  if (object == last_name) {
    *tile = last_tile;
    return true;
  }
  fp8d_dtype unwanted;
  if (!read_scaling(object, tile, &unwanted)) return false;
  if (PyUnicode_CheckExact(object)) {
    Py_XDECREF(last_name);
    last_name = Py_NewRef(object);
    last_tile = *tile;
  }
  return true;
}

bool python_shape(PyObject *tuple, fp8d_tensor *tensor) {
  const Py_ssize_t rank = PyTuple_Size(tuple);
  if (rank < 0) return false;
  tensor->rank = (int32_t)fp8_min(rank, INT32_MAX); /* the library refuses one that is too high */
  for (Py_ssize_t i = 0; i < fp8_min(rank, FP8D_MAX_RANK); i++)
    if (!python_integer(PyTuple_GetItem(tuple, i), &tensor->shape[i])) return false;
  return true;
}

static PyObject *setup(PyObject *module, PyObject *args) {
  (void)module;
  python_hooks *to = &python_python;
  if (!PyArg_ParseTuple(args, "O!OOO", &PyDict_Type, &to->dtypes, &to->staging, &to->error,
                        &to->stream))
    return NULL;
  Py_INCREF(args); /* which keeps them all */
  Py_RETURN_NONE;
}

static PyObject *scaling(PyObject *module, PyObject *object) {
  (void)module;
  fp8d_tile tile;
  fp8d_dtype dtype;
  if (!read_scaling(object, &tile, &dtype)) return NULL;
  return Py_BuildValue("(LL)s", (long long)tile.rows, (long long)tile.cols, fp8d_dtype_name(dtype));
}

static PyObject *scale_shape(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *shape, *name;
  fp8d_tensor x = {0}, scales = {0};
  fp8d_tile tile;
  fp8d_error error;
  if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &shape, &name) || !python_shape(shape, &x) ||
      !python_tile(name, &tile))
    return NULL;
  if (fp8d_scale_shape(&x, tile, &scales, &error)) return python_raise(&error);
  PyObject *result = PyTuple_New(scales.rank);
  for (int i = 0; result && i < scales.rank; i++) {
    PyObject *length = PyLong_FromLongLong(scales.shape[i]);
    if (!length || PyTuple_SetItem(result, i, length) < 0) Py_CLEAR(result);
  }
  return result;
}

/* Adds `value` under `name`, and gives up the reference to it. */
static bool add(PyObject *module, const char *name, PyObject *value) {
  const bool added = PyModule_AddObjectRef(module, name, value) == 0;
  Py_XDECREF(value);
  return added;
}

static PyObject *dtype_table(void) {
#define FORMAT(name, number, text, bytes) "s(ii)"
#define VALUES(name, number, text, bytes) , text, number, bytes
  return Py_BuildValue("{" FP8D_DTYPES(FORMAT) "}" FP8D_DTYPES(VALUES));
}

PyMODINIT_FUNC PyInit_fp8d_native(void);

PyMODINIT_FUNC PyInit_fp8d_native(void) {
  static PyMethodDef functions[] = {{"setup", setup, METH_VARARGS},
                                    {"use_torch", python_use_torch, METH_VARARGS},
                                    {"scaling", scaling, METH_O},
                                    {"scale_shape", scale_shape, METH_VARARGS},
                                    {NULL}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fp8d_native", NULL, -1, functions};
  python_memory_type = (PyTypeObject *)PyType_FromSpec(&python_memory_spec);
  if (!python_memory_type || !python_batch_prepare()) return NULL;
  PyObject *module = PyModule_Create(&definition);
  if (module && add(module, "Link", PyType_FromSpec(&python_link_spec)) &&
      add(module, "dtypes", dtype_table()) &&
      add(module, "version", PyUnicode_FromString(fp8d_version())))
    return module;
  Py_XDECREF(module);
  return NULL;
}
