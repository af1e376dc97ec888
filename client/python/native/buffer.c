/* The Buffer type: the bytes of one fp8d_buffer. Unlike Memory, it does not keep its link open. */
#include "client/python/native/native.h"

typedef struct buffer {
  PyObject base;
  fp8d_buffer *taken;
  Py_ssize_t bytes;
} buffer;

PyTypeObject *python_buffer_type;

PyObject *python_take_buffer(PyObject *object, PyObject *args) {
  python_link *link = (python_link *)object;
  Py_ssize_t bytes;
  long long timeout_ms;
  if (!PyArg_ParseTuple(args, "nL", &bytes, &timeout_ms)) return NULL;
  buffer *self = (buffer *)PyType_GenericAlloc(python_buffer_type, 0);
  if (!self) return NULL;
  self->bytes = bytes;
  python_call call;
  if (python_call_begin(link, &call, timeout_ms) &&
      python_call_end(
          link, &call,
          fp8d_buffer_take(link->client, (size_t)bytes, &call.options, &self->taken, &call.error),
          NULL))
    return &self->base;
  Py_DECREF(&self->base);
  return NULL;
}

static void free_buffer(PyObject *object) {
  fp8d_buffer_release(((buffer *)object)->taken);
  python_free(object);
}

static int get_view(PyObject *object, python_buffer *view, int flags) {
  const buffer *self = (buffer *)object;
  return PyBuffer_FillInfo(view, object, fp8d_buffer_data(self->taken), self->bytes, false, flags);
}

static PyType_Slot slots[] = {{Py_tp_dealloc, free_buffer}, {Py_bf_getbuffer, get_view}, {0}};
PyType_Spec python_buffer_spec = {"fp8d_native.Buffer", sizeof(buffer), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
