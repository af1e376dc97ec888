/* The buffer protocol joined the stable ABI in Python 3.11. Python 3.10 has the same layout and
 * exports the same functions, but its headers hide them. */
#pragma once

#include <Python.h>

typedef struct {
  void *buf;
  PyObject *obj;
  Py_ssize_t len, itemsize;
  int readonly, ndim;
  char *format;
  Py_ssize_t *shape, *strides, *suboffsets;
  void *internal;
} python_buffer;

enum { PYTHON_BUFFER_WRITABLE = 0x01, PYTHON_BUFFER_C_CONTIGUOUS = 0x38 };

#ifndef Py_bf_getbuffer
#define Py_bf_getbuffer 1
#endif

int PyObject_CheckBuffer(PyObject *object);
int PyObject_GetBuffer(PyObject *object, python_buffer *view, int flags);
int PyBuffer_FillInfo(python_buffer *view, PyObject *object, void *data, Py_ssize_t bytes,
                      int readonly, int flags);
void PyBuffer_Release(python_buffer *view);
