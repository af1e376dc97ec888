/* The Memory type: one fp8d_alloc, which keeps its link open. Host memory is a buffer of bytes. */
#include "client/python/native/native.h"

typedef struct memory {
  PyObject base;
  python_link *link;
  fp8d_place place;
  void *data;
  Py_ssize_t bytes;
} memory;

PyTypeObject *python_memory_type;

PyObject *python_alloc(PyObject *object, PyObject *args) {
  python_link *link = (python_link *)object;
  Py_ssize_t bytes;
  int on_device;
  if (!PyArg_ParseTuple(args, "np", &bytes, &on_device) || !python_link_enter(link)) return NULL;
  memory *self = (memory *)PyType_GenericAlloc(python_memory_type, 0);
  if (!self) {
    python_link_leave(link);
    return NULL;
  }
  self->link = (python_link *)Py_NewRef(object);
  self->place = on_device ? FP8D_DEVICE : FP8D_HOST;
  self->bytes = bytes;
  fp8d_error error;
  PyThreadState *thread = PyEval_SaveThread();
  const fp8d_status status =
      fp8d_alloc(link->client, self->place, (size_t)bytes, &self->data, &error);
  PyEval_RestoreThread(thread);
  if (!status) return &self->base;
  Py_DECREF(&self->base);
  return python_raise(&error);
}

static void free_memory(PyObject *object) {
  memory *self = (memory *)object;
  PyThreadState *thread = PyEval_SaveThread();
  fp8d_free(self->link->client, self->data);
  PyEval_RestoreThread(thread);
  python_link_leave(self->link);
  Py_DECREF(&self->link->base);
  python_free(object);
}

static int get_buffer(PyObject *object, python_buffer *view, int flags) {
  memory *self = (memory *)object;
  if (self->place == FP8D_HOST)
    return PyBuffer_FillInfo(view, object, self->data, self->bytes, false, flags);
  view->obj = NULL;
  PyErr_SetString(PyExc_BufferError, "device memory is no host buffer");
  return -1;
}

static PyObject *address(PyObject *object, PyObject *unused) {
  (void)unused;
  return PyLong_FromVoidPtr(((memory *)object)->data);
}

static PyMethodDef methods[] = {{"address", address, METH_NOARGS}, {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_dealloc, free_memory}, {Py_bf_getbuffer, get_buffer}, {Py_tp_methods, methods}, {0}};
PyType_Spec python_memory_spec = {"fp8d_native.Memory", sizeof(memory), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
