/* The binding's C half: it turns Python objects into descriptors and calls libfp8d without the GIL.
 * Functions that return bool have set a Python exception when they return false.
 *
 * Each section below is one file, and calls only those above it. module.c comes last. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlpack.h>
#include <pthread.h>
#include <stdbool.h>

#include "client/python/native/buffer_protocol.h"
#include "core/ops.h"

/* ---- values.c -------------------------------------------------------------------------------- */

/* What the Python half gave to setup(). */
typedef struct python_hook_table {
  PyObject *dtypes;  /* a dict from names and dtype objects to numbers */
  PyObject *staging; /* the class that describes what the fast paths decline */
  PyObject *error;   /* (status, outcome is unknown, message) to an exception */
  /* Gives the stream of a call on state that has no CUDA tensor, or None. */
  PyObject *state_stream;
} python_hook_table;

extern python_hook_table python_hooks;

/* Raises `error`, and returns NULL. */
PyObject *python_raise(const fp8d_error *error);
bool python_dtype(PyObject *object, fp8d_dtype *dtype);
bool python_integer(PyObject *object, int64_t *value);
/* The text lives as long as `object`. */
bool python_text(PyObject *object, const char **text);
/* From a scaling's name, or a tuple of rows and columns. */
bool python_scaling(PyObject *object, fp8d_tile *tile, fp8d_dtype *scale_dtype);
bool python_tile(PyObject *object, fp8d_tile *tile);
bool python_shape(PyObject *tuple, fp8d_tensor *tensor);
/* The last step of a deallocator. */
void python_free(PyObject *self);

/* ---- torch.c --------------------------------------------------------------------------------- */

/* What the Python half gave to use_torch(); all NULL until it has met a tensor. */
typedef struct python_torch_table {
  PyTypeObject *tensor, *parameter;
  PyObject *increment_version, *is_neg, *storage_offset, *storage_address;
  PyObject *stream;                        /* a CUDA device's index to its current stream */
  DLPackDLTensorFromPyObjectNoSync borrow; /* NULL before PyTorch 2.10 */
} python_torch_table;

extern python_torch_table python_torch;

PyObject *python_use_torch(PyObject *module, PyObject *args);
/* Returns false, perhaps with an exception, for what it leaves to the Python half. */
bool python_torch_describe(PyObject *object, fp8d_tensor *tensor, int64_t *device);

/* ---- allocator.c ----------------------------------------------------------------------------- */

/* It has no memory to give until find_allocator(the path of torch._C) has returned True. */
extern const fp8d_allocator python_allocator;

PyObject *python_find_allocator(PyObject *module, PyObject *args);

/* ---- watch.c --------------------------------------------------------------------------------- */

/* PyTorch tensors as they once were. It starts zeroed, and must be freed even after a failure. */
typedef struct python_watch {
  fp8_arena arena;
  PyObject *tensors; /* a tuple */
  struct python_watched *items;
  size_t count;
} python_watch;

bool python_watch_start(python_watch *watch, PyObject *tensors);
/* It sets no exception. */
bool python_watch_is_unchanged(const python_watch *watch);
void python_watch_free(python_watch *watch);

/* ---- operands.c ------------------------------------------------------------------------------ */

typedef struct python_kept {
  PyObject *object;
  struct python_kept *next;
} python_kept;

/* One call's operations, and the Python objects that they point into. */
typedef struct python_batch {
  fp8_arena arena;
  fp8d_op *ops;
  size_t count;
  python_kept *kept;       /* since another thread may drop the caller's references */
  python_kept *written;    /* the PyTorch tensors that change */
  PyObject *written_tuple; /* the same, from the first run on */
  PyObject *staging;       /* NULL until it is needed */
  int64_t device;          /* of its CUDA tensors, or -1 */
  bool names_state;        /* a resident tensor or a recipe */
  bool has_result;         /* whether an operand was the type `float`, which stands for `result` */
  float result;
} python_batch;

/* Takes over a reference, which may be NULL after a failure, until the batch is freed. */
bool python_batch_keep(python_batch *batch, PyObject *object);
bool python_describe(python_batch *batch, PyObject *object, bool writes, fp8d_tensor *tensor);
/* Refuses a batch in which a copied operand and another would miss each other's writes. */
bool python_check_copies(python_batch *batch);
/* Before a run of a plan: gives the copies their originals' values. */
bool python_refresh_copies(python_batch *batch);
/* After a run: copies strided outputs back, and tells autograd what changed. */
bool python_publish(python_batch *batch);

/* ---- batch.c --------------------------------------------------------------------------------- */

bool python_batch_prepare(void);
/* Reads one dict or a sequence of them. The batch must be freed either way. */
bool python_batch_read(python_batch *batch, PyObject *ops);
/* Likewise, one operation from a call's keywords, of which the first is `kind`. */
bool python_batch_read_keywords(python_batch *batch, PyObject *names, PyObject *const *values);
/* Shows the garbage collector what the batch keeps. */
int python_batch_traverse(const python_batch *batch, visitproc visit, void *arg);
void python_batch_free(python_batch *batch);

/* ---- call.c ---------------------------------------------------------------------------------- */

typedef struct python_link {
  PyObject base;
  fp8d_client *client;
  Py_ssize_t users; /* calls in flight and allocations; closing waits for the last */
  bool closed;
} python_link;

bool python_link_enter(python_link *link);
void python_link_leave(python_link *link);
void python_link_close(python_link *link);

/* A call in flight, from the moment it gives up the GIL. */
typedef struct python_call {
  fp8d_call_options options;
  fp8d_error error;
  PyThreadState *thread;
  pthread_t caller;
  int64_t asked, next_check_ns;
  int interrupts;
  bool stop;
} python_call;

/* Gives up the GIL, unless it fails. */
bool python_call_begin(python_link *link, python_call *self, int64_t timeout_ms);
/* Takes the GIL again, and publishes what `batch` wrote unless that is NULL. */
bool python_call_end(python_link *link, python_call *self, fp8d_status status, python_batch *batch);
/* Runs the batch, through `plan` unless that is NULL. Returns its float, its report or None. */
PyObject *python_call_run(python_link *link, python_batch *batch, fp8d_plan *plan,
                          int64_t timeout_ms);

/* ---- memory.c, buffer.c, plan.c, link.c and converter.c -------------------------------------- */

extern PyType_Spec python_memory_spec, python_plan_spec, python_link_spec, python_converter_spec;
extern PyType_Spec python_buffer_spec;
extern PyTypeObject *python_memory_type, *python_buffer_type, *python_plan_type;

/* Methods of a link: alloc(bytes, on_device), take_buffer(bytes, timeout_ms), and plan(ops, the
 * tensors to watch). */
PyObject *python_alloc(PyObject *object, PyObject *args);
PyObject *python_take_buffer(PyObject *object, PyObject *args);
PyObject *python_plan_create(PyObject *link, PyObject *args);

/* ---- judge.c --------------------------------------------------------------------------------- */

/* judge(the question as JSON, dialect, accepted, answer) gives the report as JSON, text, JUnit and
 * HTML. fp8d/testing/_subject.py has the function `answer`. */
PyObject *python_judge(PyObject *module, PyObject *args);
