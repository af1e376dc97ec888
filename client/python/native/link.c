/* The Link type: one fp8d_client. Its calls release the GIL, and Ctrl-C cancels them. */
#include "client/python/native/native.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* A small call is asked a few times, and should not even read the clock. */
enum { QUICK_ASKS = 3, SIGNAL_CHECK_NS = 20 * 1000 * 1000 };

/* A call in flight, from the moment it gives up the GIL. */
typedef struct call {
  fp8d_call_options options;
  fp8d_error error;
  PyThreadState *thread;
  pthread_t caller;
  int64_t asked, next_check_ns;
  int interrupts;
  bool stop;
} call;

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
  call *self = context;
  if (!pthread_equal(self->caller, pthread_self()) || self->asked++ < QUICK_ASKS) return false;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t now = (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
  if (self->stop || now < self->next_check_ns) return self->stop;
  if (self->next_check_ns && gettid() == getpid()) {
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

static bool begin(python_link *link, call *self, int64_t timeout_ms) {
  if (!python_link_enter(link)) return false;
  self->options = (fp8d_call_options){sizeof self->options, timeout_ms, NULL, is_interrupted, self};
  self->caller = pthread_self();
  self->asked = self->next_check_ns = self->interrupts = self->stop = 0;
  self->thread = PyEval_SaveThread();
  return true;
}

/* `batch` may be NULL. */
static bool end(python_link *link, call *self, fp8d_status status, const python_batch *batch) {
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

static bool current_stream(int64_t device, void **stream) {
  *stream = NULL;
  if (device < 0) return true;
  PyObject *handle = PyObject_CallFunction(python_python.stream, "L", (long long)device);
  if (handle) *stream = PyLong_AsVoidPtr(handle);
  Py_XDECREF(handle);
  return !PyErr_Occurred();
}

static PyObject *run_batch(python_link *link, const python_batch *batch, int64_t timeout_ms) {
  call self;
  void *stream;
  char *report = NULL;
  if (!current_stream(batch->device, &stream) || !begin(link, &self, timeout_ms)) return NULL;
  self.options.stream = stream;
  self.options.report = &report;
  const fp8d_status status =
      fp8d_run(link->client, batch->ops, batch->count, &self.options, &self.error);
  PyObject *result = NULL;
  if (end(link, &self, status, batch))
    result = batch->has_result ? PyFloat_FromDouble(batch->result)
             : report          ? PyUnicode_FromString(report)
                               : Py_NewRef(Py_None);
  free(report);
  return result;
}

/* run(timeout_ms, ops), or without a dict: run(timeout_ms, kind=..., x=...). */
static PyObject *run(PyObject *link, PyObject *const *args, Py_ssize_t count, PyObject *names) {
  int64_t timeout_ms;
  if (count != (names ? 1 : 2)) return PyErr_Format(PyExc_TypeError, "run takes a timeout and ops");
  if (!python_integer(args[0], &timeout_ms)) return NULL;
  python_batch batch;
  const bool read = names ? python_batch_read_keywords(&batch, names, args + 1)
                          : python_batch_read(&batch, args[1]);
  const bool ready = read && python_check_copies(&batch);
  PyObject *result = ready ? run_batch((python_link *)link, &batch, timeout_ms) : NULL;
  python_batch_free(&batch);
  return result;
}

static PyObject *save(PyObject *object, PyObject *args) {
  python_link *link = (python_link *)object;
  const char *path;
  PyObject *given;
  long long timeout_ms;
  if (!PyArg_ParseTuple(args, "yOL", &path, &given, &timeout_ms)) return NULL;
  const Py_ssize_t count = given == Py_None ? 0 : PyTuple_Size(given);
  if (count < 0) return NULL;
  const char **names = calloc((size_t)count + 1, sizeof *names);
  if (!names) return PyErr_NoMemory();
  bool ok = true;
  for (Py_ssize_t i = 0; ok && i < count; i++)
    ok = python_text(PyTuple_GetItem(given, i), &names[i]);
  call self;
  ok = ok && begin(link, &self, timeout_ms) &&
       end(link, &self,
           fp8d_save(link->client, path, given == Py_None ? NULL : names, (size_t)count,
                     &self.options, &self.error),
           NULL);
  free(names);
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *load(PyObject *object, PyObject *args) {
  python_link *link = (python_link *)object;
  const char *path;
  long long timeout_ms;
  call self;
  if (!PyArg_ParseTuple(args, "yL", &path, &timeout_ms) || !begin(link, &self, timeout_ms) ||
      !end(link, &self, fp8d_load(link->client, path, &self.options, &self.error), NULL))
    return NULL;
  Py_RETURN_NONE;
}

static PyObject *set_registered(PyObject *object, PyObject *args) {
  python_link *link = (python_link *)object;
  PyObject *address;
  int wanted;
  if (!PyArg_ParseTuple(args, "Op", &address, &wanted)) return NULL;
  void *data = PyLong_AsVoidPtr(address);
  call self;
  if (PyErr_Occurred() || !begin(link, &self, 0)) return NULL;
  if (!wanted) fp8d_unregister(link->client, data);
  const fp8d_status status = wanted ? fp8d_register(link->client, data, &self.error) : FP8D_OK;
  return end(link, &self, status, NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *defaults(PyObject *object, PyObject *unused) {
  (void)unused;
  python_link *link = (python_link *)object;
  if (!python_link_enter(link)) return NULL;
  PyObject *names = Py_BuildValue("ss", fp8d_dtype_name(fp8d_default_dtype(link->client)),
                                  fp8d_dtype_name(fp8d_default_format(link->client)));
  python_link_leave(link);
  return names;
}

static PyObject *close_link(PyObject *object, PyObject *unused) {
  (void)unused;
  python_link *link = (python_link *)object;
  link->closed = true;
  close_if_unused(link);
  Py_RETURN_NONE;
}

static PyObject *open_link(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  (void)keywords;
  fp8d_connect_options options = {sizeof options};
  const char *address;
  long long timeout_ms;
  int dtype, format;
  if (!PyArg_ParseTuple(args, "zizLiizzzz", &address, &options.threads, &options.device,
                        &timeout_ms, &dtype, &format, &options.tls_ca, &options.tls_cert,
                        &options.tls_key, &options.token))
    return NULL;
  options.timeout_ms = timeout_ms;
  options.default_dtype = (fp8d_dtype)dtype;
  options.default_format = (fp8d_dtype)format;
  python_link *link = (python_link *)PyType_GenericAlloc(type, 0);
  if (!link) return NULL;
  fp8d_error error;
  PyThreadState *thread = PyEval_SaveThread();
  const fp8d_status status = fp8d_connect(address, &options, &link->client, &error);
  PyEval_RestoreThread(thread);
  if (!status) return &link->base;
  Py_DECREF(&link->base);
  return python_raise(&error);
}

static void free_link(PyObject *link) {
  Py_DECREF(close_link(link, NULL));
  python_free(link);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL | METH_KEYWORDS},
    {"save", save, METH_VARARGS},
    {"load", load, METH_VARARGS},
    {"alloc", python_alloc, METH_VARARGS},
    {"set_registered", set_registered, METH_VARARGS},
    {"defaults", defaults, METH_NOARGS},
    {"close", close_link, METH_NOARGS},
    {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, open_link}, {Py_tp_dealloc, free_link}, {Py_tp_methods, methods}, {0}};
PyType_Spec python_link_spec = {"fp8d_native.Link", sizeof(python_link), 0, Py_TPFLAGS_DEFAULT,
                                slots};
