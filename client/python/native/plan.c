/* The Plan type: one fp8d_plan, with the batch that it was made from and a watch on its tensors.
 * The Python half lets one thread use it at a time, and replaces it when a tensor has changed. */
#include "client/python/native/native.h"

typedef struct plan {
  PyObject base;
  python_link *link;
  fp8d_plan *kept; /* the client frees it if it is closed first */
  python_batch batch;
  python_watch watch;
} plan;

PyTypeObject *python_plan_type;

static bool compile(plan *self) {
  python_call call;
  if (!python_call_begin(self->link, &call, 0)) return false;
  const fp8d_status status = fp8d_plan_create(self->link->client, self->batch.ops,
                                              self->batch.count, &self->kept, &call.error);
  return python_call_end(self->link, &call, status, NULL);
}

/* The watch starts first, so that it sees a change that another thread makes during the reading. */
PyObject *python_plan_create(PyObject *link, PyObject *args) {
  PyObject *ops, *tensors;
  if (!PyArg_ParseTuple(args, "OO!", &ops, &PyTuple_Type, &tensors)) return NULL;
  plan *self = (plan *)PyType_GenericAlloc(python_plan_type, 0);
  if (!self) return NULL;
  self->link = (python_link *)Py_NewRef(link);
  if (python_watch_start(&self->watch, tensors) && python_batch_read(&self->batch, ops) &&
      python_check_copies(&self->batch) && compile(self))
    return &self->base;
  Py_DECREF(&self->base);
  return NULL;
}

static PyObject *is_current(PyObject *object, PyObject *unused) {
  (void)unused;
  return PyBool_FromLong(python_watch_is_unchanged(&((plan *)object)->watch));
}

static PyObject *run(PyObject *object, PyObject *timeout) {
  plan *self = (plan *)object;
  int64_t timeout_ms;
  if (!python_integer(timeout, &timeout_ms) || !python_refresh_copies(&self->batch)) return NULL;
  self->batch.result = 0;
  return python_call_run(self->link, &self->batch, self->kept, timeout_ms);
}

static PyObject *set(PyObject *object, PyObject *args) {
  plan *self = (plan *)object;
  Py_ssize_t index;
  const char *name;
  double value;
  if (!PyArg_ParseTuple(args, "nsd", &index, &name, &value) || !python_link_enter(self->link))
    return NULL;
  fp8d_error error;
  const fp8d_status status = fp8d_plan_set(self->kept, (size_t)index, name, value, &error);
  python_link_leave(self->link);
  return status ? python_raise(&error) : Py_NewRef(Py_None);
}

static int traverse(PyObject *object, visitproc visit, void *arg) {
  plan *self = (plan *)object;
  Py_VISIT((PyObject *)Py_TYPE(object));
  Py_VISIT(self->watch.tensors);
  return python_batch_traverse(&self->batch, visit, arg);
}

static void free_plan(PyObject *object) {
  plan *self = (plan *)object;
  python_link *link = self->link;
  PyObject_GC_UnTrack(object);
  if (self->kept && link->client) {
    link->users++; /* also on a closed link, whose client lasts as long as its allocations */
    PyThreadState *thread = PyEval_SaveThread();
    fp8d_plan_free(self->kept);
    PyEval_RestoreThread(thread);
    python_link_leave(link);
  }
  python_batch_free(&self->batch);
  python_watch_free(&self->watch);
  Py_DECREF(&link->base);
  python_free(object);
}

static PyMethodDef methods[] = {{"is_current", is_current, METH_NOARGS},
                                {"run", run, METH_O},
                                {"set", set, METH_VARARGS},
                                {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_dealloc, free_plan}, {Py_tp_traverse, traverse}, {Py_tp_methods, methods}, {0}};
PyType_Spec python_plan_spec = {
    "fp8d_native.Plan", sizeof(plan), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
