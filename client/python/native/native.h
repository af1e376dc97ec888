/* The binding's C half: it turns Python objects into descriptors and calls libfp8d without the GIL.
 * Functions that return bool have set a Python exception when they return false. */
#pragma once

#include <Python.h>
#include <stdbool.h>

#include "core/ops.h"

/* What the Python half gave to setup(). */
typedef struct python_hooks {
  PyObject *dtypes;  /* a dict from names and dtype objects to numbers */
  PyObject *staging; /* the class that describes what the fast paths decline */
  PyObject *error;   /* (status, outcome is unknown, message) to an exception */
  PyObject *stream;  /* a CUDA device's index to its current stream */
} python_hooks;

extern python_hooks python_python;

/* Raises `error`, and returns NULL. */
PyObject *python_raise(const fp8d_error *error);
bool python_dtype(PyObject *object, fp8d_dtype *dtype);
bool python_integer(PyObject *object, int64_t *value);
/* The text lives as long as `object`. */
bool python_text(PyObject *object, const char **text);
/* From a scaling's name, or a tuple of rows and columns. */
bool python_tile(PyObject *object, fp8d_tile *tile);
bool python_shape(PyObject *tuple, fp8d_tensor *tensor);

typedef struct python_kept {
  PyObject *object;
  struct python_kept *next;
} python_kept;

/* One call's operations, and the Python objects that they point into. */
typedef struct python_batch {
  fp8_arena arena;
  fp8d_op *ops;
  size_t count;
  python_kept *kept;    /* since another thread may drop the caller's references */
  python_kept *written; /* the PyTorch tensors that change */
  PyObject *staging;    /* NULL until it is needed */
  int64_t device;       /* of its CUDA tensors, or -1 */
  bool has_result;      /* whether an operand was the type `float`, which stands for `result` */
  float result;
} python_batch;

bool python_batch_prepare(void);
/* Reads one dict or a sequence of them. The batch must be freed either way. */
bool python_batch_read(python_batch *batch, PyObject *ops);
/* Likewise, one operation from a call's keywords, of which the first is `kind`. */
bool python_batch_read_keywords(python_batch *batch, PyObject *names, PyObject *const *values);
/* Takes over a reference, which may be NULL after a failure, until the batch is freed. */
bool python_batch_keep(python_batch *batch, PyObject *object);
void python_batch_free(python_batch *batch);

bool python_describe(python_batch *batch, PyObject *object, bool writes, fp8d_tensor *tensor);
/* Refuses a batch in which an operand that was copied and another would miss each other's writes.
 */
bool python_check_copies(python_batch *batch);
/* After a run: copies strided outputs back, and tells autograd what changed. */
bool python_publish(const python_batch *batch);
PyObject *python_use_torch(PyObject *module, PyObject *args);

typedef struct python_link {
  PyObject base;
  fp8d_client *client;
  Py_ssize_t users; /* calls in flight and allocations; closing waits for the last */
  bool closed;
} python_link;

extern PyType_Spec python_link_spec, python_memory_spec;
extern PyTypeObject *python_memory_type;

bool python_link_enter(python_link *link);
void python_link_leave(python_link *link);
PyObject *python_alloc(PyObject *object, PyObject *args);
/* The last step of a deallocator. */
void python_free(PyObject *self);
