/* From Python objects to tensor descriptors. PyTorch tensors and NumPy arrays whose memory is
 * their values, in order, are read here; the Python half describes everything else, and words every
 * refusal. */
#include "client/python/native/native.h"

bool python_batch_keep(python_batch *batch, PyObject *object) {
  if (!object) return false;
  python_kept *node = fp8_arena_alloc(&batch->arena, 1, sizeof *node);
  if (!node) {
    Py_DECREF(object);
    PyErr_NoMemory();
    return false;
  }
  *node = (python_kept){object, batch->kept};
  batch->kept = node;
  return true;
}

/* Returns false, perhaps with an exception, for what it leaves to the Python half. No format is
 * asked for, since the buffer protocol has none for bf16 and FP8. The dtype must be one that the
 * table already holds, which is never one of the other byte order. */
static bool from_buffer(PyObject *object, bool writes, fp8d_tensor *tensor) {
  static PyObject *dtype_key;
  if (!dtype_key && !(dtype_key = PyUnicode_InternFromString("dtype"))) return false;
  python_buffer view;
  if (!PyObject_CheckBuffer(object) ||
      PyObject_GetBuffer(object, &view,
                         PYTHON_BUFFER_C_CONTIGUOUS | (writes ? PYTHON_BUFFER_WRITABLE : 0)) != 0)
    return false;
  *tensor = (fp8d_tensor){.rank = view.ndim, .data = view.buf};
  for (int i = 0; i < fp8_min(view.ndim, FP8D_MAX_RANK); i++) tensor->shape[i] = view.shape[i];
  const int64_t item_bytes = view.itemsize;
  PyBuffer_Release(&view);
  PyObject *dtype = PyObject_GetAttr(object, dtype_key);
  PyObject *number = dtype ? PyDict_GetItemWithError(python_hooks.dtypes, dtype) : NULL;
  if (number) tensor->dtype = (fp8d_dtype)PyLong_AsLong(number);
  Py_XDECREF(dtype);
  return number && (int64_t)fp8d_dtype_bits(tensor->dtype) == 8 * item_bytes;
}

static bool read_target(PyObject *target, fp8d_tensor *tensor) {
  if (tensor->place == FP8D_RESIDENT) return python_text(target, &tensor->name);
  int64_t number;
  if (!python_integer(target, &number)) return false;
  if (tensor->place == FP8D_TEMP)
    tensor->temp = (uint32_t)(number >= 0 && number < UINT32_MAX ? number : UINT32_MAX);
  else
    tensor->data = PyLong_AsVoidPtr(target);
  return true;
}

static bool from_staging(python_batch *batch, PyObject *object, bool writes, fp8d_tensor *tensor,
                         int64_t *device) {
  if (!batch->staging && !(batch->staging = PyObject_CallNoArgs(python_hooks.staging)))
    return false;
  PyObject *parts =
      PyObject_CallMethod(batch->staging, "describe", "OO", object, writes ? Py_True : Py_False);
  if (!python_batch_keep(batch, parts)) return false;
  PyObject *target, *shape;
  int dtype, is_shard;
  long long index, first, count;
  *tensor = (fp8d_tensor){0};
  const bool read =
      PyArg_ParseTuple(parts, "ibOO!LbpLL", &dtype, &tensor->place, &target, &PyTuple_Type, &shape,
                       &index, &tensor->part, &is_shard, &first, &count) &&
      read_target(target, tensor) && python_shape(shape, tensor);
  if (!read) return false;
  tensor->dtype = (fp8d_dtype)dtype;
  tensor->is_shard = (uint8_t)is_shard;
  tensor->first = first;
  tensor->count = count;
  *device = index;
  batch->names_state |= tensor->place == FP8D_RESIDENT;
  return true;
}

static bool note_written(python_batch *batch, PyObject *tensor) {
  python_kept *node = fp8_arena_alloc(&batch->arena, 1, sizeof *node);
  if (!node) return PyErr_NoMemory() != NULL;
  *node = (python_kept){tensor, batch->written};
  batch->written = node;
  return true;
}

bool python_describe(python_batch *batch, PyObject *object, bool writes, fp8d_tensor *tensor) {
  if (object == Py_None) return true; /* a zeroed descriptor is "none" */
  if (object == (PyObject *)&PyFloat_Type) {
    *tensor = (fp8d_tensor){FP8D_F32, .data = &batch->result};
    batch->has_result = true;
    return true;
  }
  int64_t device = -1;
  const bool is_torch =
      Py_TYPE(object) == python_torch.tensor || Py_TYPE(object) == python_torch.parameter;
  if (is_torch ? python_torch_describe(object, tensor, &device)
               : from_buffer(object, writes, tensor)) {
    if (is_torch && writes && !note_written(batch, object)) return false;
  } else {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    if (!from_staging(batch, object, writes, tensor, &device)) return false;
  }
  if (device < 0) return true;
  if (batch->device < 0) batch->device = device;
  if (batch->device == device) return true;
  PyErr_Format(PyExc_ValueError, "one call cannot mix tensors of cuda:%d and cuda:%d",
               (int)batch->device, (int)device);
  return false;
}

static bool succeeded(PyObject *result) {
  Py_XDECREF(result);
  return result != NULL;
}

/* Appends the entries that Staging.check takes, for one list of operation `index`. */
static bool list_operands(const fp8d_op *op, size_t index, const fp8_operand *operand,
                          PyObject *entries) {
  const fp8d_list *list = fp8_op_list(op, operand->role);
  for (size_t i = 0; i < list->count; i++) {
    const fp8d_tensor *tensor = &list->tensors[i];
    const bool has_address = tensor->place == FP8D_HOST || tensor->place == FP8D_DEVICE;
    const long long bytes = has_address && tensor->data ? fp8_tensor_bytes(tensor) : 0;
    if (bytes <= 0) continue;
    PyObject *entry =
        Py_BuildValue("nNNL", (Py_ssize_t)index, PyBool_FromLong(operand->access & FP8_WRITE),
                      PyLong_FromVoidPtr(tensor->data), bytes);
    const bool added = entry && PyList_Append(entries, entry) == 0;
    Py_XDECREF(entry);
    if (!added) return false;
  }
  return true;
}

bool python_check_copies(python_batch *batch) {
  if (!batch->staging) return true;
  PyObject *has_copies = PyObject_CallMethod(batch->staging, "has_copies", NULL);
  if (!succeeded(has_copies)) return false;
  if (has_copies == Py_False) return true;
  PyObject *entries = PyList_New(0);
  if (!python_batch_keep(batch, entries)) return false;
  for (size_t i = 0; i < batch->count; i++) {
    const fp8_op_info *info = fp8_op_info_of(batch->ops[i].kind);
    for (size_t j = 0; j < info->operand_count; j++)
      if (!list_operands(&batch->ops[i], i, &info->operands[j], entries)) return false;
  }
  return succeeded(PyObject_CallMethod(batch->staging, "check", "(O)", entries));
}

static PyObject *written_tuple(const python_batch *batch) {
  Py_ssize_t count = 0;
  for (const python_kept *node = batch->written; node; node = node->next) count++;
  PyObject *tensors = PyTuple_New(count);
  for (const python_kept *node = batch->written; tensors && node; node = node->next)
    PyTuple_SetItem(tensors, --count, Py_NewRef(node->object));
  return tensors;
}

bool python_refresh_copies(python_batch *batch) {
  return !batch->staging || succeeded(PyObject_CallMethod(batch->staging, "refresh", NULL));
}

bool python_publish(python_batch *batch) {
  if (batch->staging && !succeeded(PyObject_CallMethod(batch->staging, "publish", NULL)))
    return false;
  if (!batch->written) return true;
  if (!batch->written_tuple && !(batch->written_tuple = written_tuple(batch))) return false;
  return succeeded(
      PyObject_CallFunctionObjArgs(python_torch.increment_version, batch->written_tuple, NULL));
}
