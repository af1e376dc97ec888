/* The module, and its functions that need no client. */
#include "client/python/native/native.h"

static PyObject *setup(PyObject *module, PyObject *args) {
  (void)module;
  python_hook_table *to = &python_hooks;
  if (!PyArg_ParseTuple(args, "O!OOO", &PyDict_Type, &to->dtypes, &to->staging, &to->error,
                        &to->state_stream))
    return NULL;
  Py_INCREF(args); /* which keeps them all */
  Py_RETURN_NONE;
}

static PyObject *scaling(PyObject *module, PyObject *object) {
  (void)module;
  fp8d_tile tile;
  fp8d_dtype dtype;
  if (!python_scaling(object, &tile, &dtype)) return NULL;
  return Py_BuildValue("(LL)s", (long long)tile.rows, (long long)tile.cols, fp8d_dtype_name(dtype));
}

static PyObject *scale_shape(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *shape, *name;
  fp8d_tensor x = {0}, scales = {0};
  fp8d_tile tile;
  fp8d_error error;
  int swizzled;
  if (!PyArg_ParseTuple(args, "O!Op", &PyTuple_Type, &shape, &name, &swizzled) ||
      !python_shape(shape, &x) || !python_tile(name, &tile))
    return NULL;
  if ((swizzled ? fp8d_swizzled_shape : fp8d_scale_shape)(&x, tile, &scales, &error))
    return python_raise(&error);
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

/* By fp8d's name: the number, the bits, and the name in NumPy and PyTorch. */
static PyObject *dtype_table(void) {
  PyObject *table = PyDict_New();
  for (const fp8_dtype_info *row = fp8_dtypes; table && row->dtype; row++) {
    PyObject *facts = Py_BuildValue("(iis)", (int)row->dtype, row->bits, row->numpy);
    if (!facts || PyDict_SetItemString(table, row->name, facts) != 0) Py_CLEAR(table);
    Py_XDECREF(facts);
  }
  return table;
}

PyMODINIT_FUNC PyInit_fp8d_native(void);

PyMODINIT_FUNC PyInit_fp8d_native(void) {
  static PyMethodDef functions[] = {{"setup", setup, METH_VARARGS},
                                    {"use_torch", python_use_torch, METH_VARARGS},
                                    {"find_allocator", python_find_allocator, METH_VARARGS},
                                    {"judge", python_judge, METH_VARARGS},
                                    {"scaling", scaling, METH_O},
                                    {"scale_shape", scale_shape, METH_VARARGS},
                                    {NULL}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fp8d_native", NULL, -1, functions};
  python_memory_type = (PyTypeObject *)PyType_FromSpec(&python_memory_spec);
  python_plan_type = (PyTypeObject *)PyType_FromSpec(&python_plan_spec);
  python_buffer_type = (PyTypeObject *)PyType_FromSpec(&python_buffer_spec);
  if (!python_buffer_type || !python_memory_type || !python_plan_type || !python_batch_prepare())
    return NULL;
  PyObject *module = PyModule_Create(&definition);
  if (module && add(module, "Link", PyType_FromSpec(&python_link_spec)) &&
      add(module, "Converter", PyType_FromSpec(&python_converter_spec)) &&
      add(module, "dtypes", dtype_table()) &&
      add(module, "version", PyUnicode_FromString(fp8d_version())))
    return module;
  Py_XDECREF(module);
  return NULL;
}
