/* Small conversions between Python's values and the library's. */
#include "client/python/native/native.h"

python_hook_table python_hooks;

PyObject *python_raise(const fp8d_error *error) {
  PyObject *exception = PyObject_CallFunction(
      python_hooks.error, "sNN", fp8d_status_name(error->status),
      PyBool_FromLong(error->outcome == FP8D_OUTCOME_UNKNOWN),
      PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace"));
  if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_XDECREF(exception);
  return NULL;
}

void python_free(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF((PyObject *)type);
}

bool python_integer(PyObject *object, int64_t *value) {
  *value = PyLong_AsLongLong(object);
  return *value != -1 || !PyErr_Occurred();
}

bool python_dtype(PyObject *object, fp8d_dtype *dtype) {
  PyObject *number = PyObject_GetItem(python_hooks.dtypes, object);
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

bool python_scaling(PyObject *object, fp8d_tile *tile, fp8d_dtype *scale_dtype) {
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
  if (!python_scaling(object, tile, &unwanted)) return false;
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
