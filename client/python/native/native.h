/* The binding's C half: it turns Python objects into descriptors and calls libfp8d without the GIL.
 * Functions that return bool have set a Python exception when they return false. */
#pragma once

#include <Python.h>
#include <stdbool.h>

#include "core/ops.h"

/* What the Python half gave to setup(). */
typedef struct fp8_python_hooks {
  PyObject *dtypes;  /* a dict from names and dtype objects to numbers */
  PyObject *staging; /* the class that describes what the fast paths decline */
  PyObject *error;   /* (status, outcome is unknown, message) to an exception */
  PyObject *stream;  /* a CUDA device's index to its current stream */
} fp8_python_hooks;

extern fp8_python_hooks fp8_python;

/* Raises `error`, and returns NULL. */
PyObject *fp8_python_raise(const fp8d_error *error);
bool fp8_python_dtype(PyObject *object, fp8d_dtype *dtype);
bool fp8_python_integer(PyObject *object, int64_t *value);
/* The text lives as long as `object`. */
bool fp8_python_text(PyObject *object, const char **text);
/* From a scaling's name, or a tuple of rows and columns. */
bool fp8_python_tile(PyObject *object, fp8d_tile *tile);
bool fp8_python_shape(PyObject *tuple, fp8d_tensor *tensor);

typedef struct fp8_python_kept {
  PyObject *object;
  struct fp8_python_kept *next;
} fp8_python_kept;

/* One call's operations, and the Python objects that they point into. */
typedef struct fp8_python_batch {
  fp8_arena arena;
  fp8d_op *ops;
  size_t count;
  fp8_python_kept *kept;    /* since another thread may drop the caller's references */
  fp8_python_kept *written; /* the PyTorch tensors that change */
  PyObject *staging;        /* NULL until it is needed */
  int64_t device;           /* of its CUDA tensors, or -1 */
  bool has_result;          /* whether an operand was the type `float`, which stands for `result` */
  float result;
} fp8_python_batch;

bool fp8_python_batch_prepare(void);
/* Reads one dict or a sequence of them. The batch must be freed either way. */
bool fp8_python_batch_read(fp8_python_batch *batch, PyObject *ops);
/* Likewise, one operation from a call's keywords, of which the first is `kind`. */
bool fp8_python_batch_read_keywords(fp8_python_batch *batch, PyObject *names,
                                    PyObject *const *values);
/* Takes over a reference, which may be NULL after a failure, until the batch is freed. */
bool fp8_python_batch_keep(fp8_python_batch *batch, PyObject *object);
void fp8_python_batch_free(fp8_python_batch *batch);

bool fp8_python_describe(fp8_python_batch *batch, PyObject *object, bool writes,
                         fp8d_tensor *tensor);
/* Refuses a batch in which an operand that was copied and another would miss each other's writes.
 */
bool fp8_python_check_copies(fp8_python_batch *batch);
/* After a run: copies strided outputs back, and tells autograd what changed. */
bool fp8_python_publish(const fp8_python_batch *batch);
PyObject *fp8_python_use_torch(PyObject *module, PyObject *args);

typedef struct fp8_python_link {
  PyObject base;
  fp8d_client *client;
  Py_ssize_t users; /* calls in flight and allocations; closing waits for the last */
  bool closed;
} fp8_python_link;

extern PyType_Spec fp8_python_link_spec, fp8_python_memory_spec;
extern PyTypeObject *fp8_python_memory_type;

bool fp8_python_link_enter(fp8_python_link *link);
void fp8_python_link_leave(fp8_python_link *link);
PyObject *fp8_python_alloc(PyObject *object, PyObject *args);
/* The last step of a deallocator. */
void fp8_python_free(PyObject *self);
