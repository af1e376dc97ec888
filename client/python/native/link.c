/* The Link type: one fp8d_client. */
#include "client/python/native/native.h"

#include <stdlib.h>

/* run(timeout_ms, ops), or without a dict: run(timeout_ms, kind=..., x=...). */
static PyObject *run(PyObject *link, PyObject *const *args, Py_ssize_t count, PyObject *names) {
  int64_t timeout_ms;
  if (count != (names ? 1 : 2)) return PyErr_Format(PyExc_TypeError, "run takes a timeout and ops");
  if (!python_integer(args[0], &timeout_ms)) return NULL;
  python_batch batch;
  const bool read = names ? python_batch_read_keywords(&batch, names, args + 1)
                          : python_batch_read(&batch, args[1]);
  const bool ready = read && python_check_copies(&batch);
  PyObject *result = ready ? python_call_run((python_link *)link, &batch, NULL, timeout_ms) : NULL;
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
  python_call self;
  ok = ok && python_call_begin(link, &self, timeout_ms) &&
       python_call_end(link, &self,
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
  python_call self;
  if (!PyArg_ParseTuple(args, "yL", &path, &timeout_ms) ||
      !python_call_begin(link, &self, timeout_ms) ||
      !python_call_end(link, &self, fp8d_load(link->client, path, &self.options, &self.error),
                       NULL))
    return NULL;
  Py_RETURN_NONE;
}

static PyObject *set_registered(PyObject *object, PyObject *args) {
  python_link *link = (python_link *)object;
  PyObject *address;
  int wanted;
  if (!PyArg_ParseTuple(args, "Op", &address, &wanted)) return NULL;
  void *data = PyLong_AsVoidPtr(address);
  python_call self;
  if (PyErr_Occurred() || !python_call_begin(link, &self, 0)) return NULL;
  if (!wanted) fp8d_unregister(link->client, data);
  const fp8d_status status = wanted ? fp8d_register(link->client, data, &self.error) : FP8D_OK;
  return python_call_end(link, &self, status, NULL) ? Py_NewRef(Py_None) : NULL;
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
  python_link_close((python_link *)object);
  Py_RETURN_NONE;
}

static PyObject *open_link(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  (void)keywords;
  fp8d_connect_options options = {sizeof options};
  const char *address;
  long long timeout_ms;
  int dtype, format, takes_torch_memory;
  if (!PyArg_ParseTuple(args, "zizLiizzzzp", &address, &options.threads, &options.device,
                        &timeout_ms, &dtype, &format, &options.tls_ca, &options.tls_cert,
                        &options.tls_key, &options.token, &takes_torch_memory))
    return NULL;
  if (takes_torch_memory) options.allocator = python_allocator;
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
  python_link_close((python_link *)link);
  python_free(link);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL | METH_KEYWORDS},
    {"plan", python_plan_create, METH_VARARGS},
    {"save", save, METH_VARARGS},
    {"load", load, METH_VARARGS},
    {"alloc", python_alloc, METH_VARARGS},
    {"take_buffer", python_take_buffer, METH_VARARGS},
    {"set_registered", set_registered, METH_VARARGS},
    {"defaults", defaults, METH_NOARGS},
    {"close", close_link, METH_NOARGS},
    {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, open_link}, {Py_tp_dealloc, free_link}, {Py_tp_methods, methods}, {0}};
PyType_Spec python_link_spec = {"fp8d_native.Link", sizeof(python_link), 0, Py_TPFLAGS_DEFAULT,
                                slots};
