/* Calls into the library. They keep their link open and release the GIL, and Ctrl-C cancels them.
 */
#include "client/python/native/native.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A small call is asked a few times, and should not even read the clock. */
enum { QUICK_ASKS = 3, SIGNAL_CHECK_NS = 20 * 1000 * 1000 };

/* Whether Ctrl-C raises KeyboardInterrupt. The `signal` module would run bytecode, and with it
 * other signals' handlers. */
static bool has_default_handler(void) {
  PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "_signal");
  if (!module) return true;
  PyObject *handler = PyObject_CallMethod(module, "getsignal", "i", SIGINT);
  const bool is_default =
      handler == PyDict_GetItemString(PyModule_GetDict(module), "default_int_handler");
  Py_XDECREF(handler);
  PyErr_Clear();
  return is_default;
}

/* Signal handlers run only after the call: one that used this client would wait for itself. */
static int is_interrupted(void *context) {
  python_call *self = context;
  if (!pthread_equal(self->caller, pthread_self()) || self->asked++ < QUICK_ASKS) return false;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t now = (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
  if (self->stop || now < self->next_check_ns) return self->stop;
  if (self->next_check_ns && syscall(SYS_gettid) == getpid()) {
    PyEval_RestoreThread(self->thread);
    /* A program's own handler may want the work finished, so then it takes a second Ctrl-C. */
    if (PyOS_InterruptOccurred()) self->stop = ++self->interrupts > 1 || has_default_handler();
    self->thread = PyEval_SaveThread();
  }
  self->next_check_ns = now + SIGNAL_CHECK_NS;
  return self->stop;
}

bool python_link_enter(python_link *link) {
  if (link->closed) {
    python_raise(&(fp8d_error){FP8D_INVALID, .message = "the client is closed"});
    return false;
  }
  link->users++;
  return true;
}

static void close_if_unused(python_link *link) {
  if (!link->closed || link->users) return;
  fp8d_client *client = link->client;
  link->client = NULL;
  PyThreadState *thread = PyEval_SaveThread();
  fp8d_close(client);
  PyEval_RestoreThread(thread);
}

void python_link_leave(python_link *link) {
  link->users--;
  close_if_unused(link);
}

void python_link_close(python_link *link) {
  link->closed = true;
  close_if_unused(link);
}

bool python_call_begin(python_link *link, python_call *self, int64_t timeout_ms) {
  if (!python_link_enter(link)) return false;
  self->options = (fp8d_call_options){sizeof self->options, timeout_ms, NULL, is_interrupted, self};
  self->caller = pthread_self();
  self->asked = self->next_check_ns = self->interrupts = self->stop = 0;
  self->thread = PyEval_SaveThread();
  return true;
}

bool python_call_end(python_link *link, python_call *self, fp8d_status status,
                     python_batch *batch) {
  PyEval_RestoreThread(self->thread);
  python_link_leave(link);
  const bool ran = !status || self->error.outcome == FP8D_OUTCOME_UNKNOWN;
  if (ran && batch && !python_publish(batch)) return false;
  if (self->interrupts) {
    PyErr_SetInterrupt();
    if (PyErr_CheckSignals() < 0) return false;
  }
  if (status) python_raise(&self->error);
  return !status;
}

/* Sets `is_ordered` and PyTorch's current stream, if the batch may run on a GPU. */
static bool find_stream(const python_batch *batch, void **stream, bool *is_ordered) {
  if (batch->device < 0 && !batch->names_state) return true;
  PyObject *handle =
      batch->device < 0 ? PyObject_CallNoArgs(python_hooks.state_stream)
                        : PyObject_CallFunction(python_torch.stream, "L", (long long)batch->device);
  *is_ordered = handle && handle != Py_None;
  if (*is_ordered) *stream = PyLong_AsVoidPtr(handle);
  Py_XDECREF(handle);
  return !PyErr_Occurred();
}

/* An ordered call returns before the GPU has used its tensors, and the batch then lets go of them.
 * As after PyTorch's own kernels, their memory can only go to later work on their stream. */
PyObject *python_call_run(python_link *link, python_batch *batch, fp8d_plan *plan,
                          int64_t timeout_ms) {
  python_call self;
  void *stream = NULL;
  bool is_ordered = false;
  char *report = NULL;
  if (!find_stream(batch, &stream, &is_ordered) || !python_call_begin(link, &self, timeout_ms))
    return NULL;
  self.options.stream = stream;
  self.options.ordered = is_ordered;
  self.options.report = &report;
  const fp8d_status status =
      plan ? fp8d_plan_run(plan, &self.options, &self.error)
           : fp8d_run(link->client, batch->ops, batch->count, &self.options, &self.error);
  PyObject *result = NULL;
  if (python_call_end(link, &self, status, batch))
    result = batch->has_result ? PyFloat_FromDouble(batch->result)
             : report          ? PyUnicode_FromString(report)
                               : Py_NewRef(Py_None);
  free(report);
  return result;
}
