/* From Python objects to tensor descriptors. PyTorch tensors and NumPy arrays whose memory is
 * their values, in order, are read here; the Python half describes everything else, and words every
 * refusal. */
#include "client/python/native/native.h"

/* The parts of DLPack 1.3's C exchange API that are used here. */
typedef struct dl_tensor {
  char *data;
  int32_t device_type, device, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} dl_tensor;

typedef struct dl_exchange {
  uint32_t major, minor;
  void *older, *allocate, *export_owned, *import_owned;
  int (*borrow)(void *object, dl_tensor *tensor);
} dl_exchange;

enum { DL_CPU = 1, DL_CUDA = 2 };

static struct {
  PyTypeObject *tensor, *parameter;
  PyObject *increment_version, *is_neg, *storage_offset;
  const dl_exchange *exchange; /* NULL before PyTorch 2.10 */
} torch;

PyObject *python_use_torch(PyObject *module, PyObject *args) {
  (void)module;
  static const char NAME[] = "dlpack_exchange_api";
  PyObject *capsule;
  if (!PyArg_ParseTuple(args, "O!O!OOOO", &PyType_Type, &torch.tensor, &PyType_Type,
                        &torch.parameter, &torch.increment_version, &torch.is_neg,
                        &torch.storage_offset, &capsule))
    return NULL;
  Py_INCREF(args); /* which keeps them all */
  const dl_exchange *exchange =
      PyCapsule_IsValid(capsule, NAME) ? PyCapsule_GetPointer(capsule, NAME) : NULL;
  torch.exchange = exchange && exchange->major == 1 && exchange->borrow ? exchange : NULL;
  return PyBool_FromLong(torch.exchange != NULL);
}

static fp8d_dtype dtype_of(const dl_tensor *tensor) {
  /* By DLPack's type code, and the logarithm of the size in bytes. */
  static const uint8_t dtypes[][4] = {[0] = {FP8D_I8, FP8D_I16, FP8D_I32, FP8D_I64},
                                      [1] = {FP8D_U8, FP8D_U16, FP8D_U32, FP8D_U64},
                                      [2] = {0, FP8D_F16, FP8D_F32, FP8D_F64},
                                      [4] = {0, FP8D_BF16},
                                      [6] = {FP8D_BOOL},
                                      [10] = {FP8D_E4M3FN},
                                      [11] = {FP8D_E4M3FNUZ},
                                      [12] = {FP8D_E5M2},
                                      [13] = {FP8D_E5M2FNUZ},
                                      [14] = {FP8D_E8M0}};
  if (tensor->lanes != 1 || tensor->code >= sizeof dtypes / sizeof *dtypes) return FP8D_DTYPE_UNSET;
  for (int size = 0; size < 4; size++)
    if (tensor->bits == 8 << size) return dtypes[tensor->code][size];
  return FP8D_DTYPE_UNSET;
}

/* A tensor with no storage, such as a zero tensor or one whose storage was freed, has an address
 * all the same: its offset from NULL. Real memory seldom lies that low, so few tensors are asked.
 */
static bool has_storage(PyObject *object, const dl_tensor *tensor) {
  const uint64_t address = (uintptr_t)tensor->data + tensor->byte_offset;
  if (address >> 40) return true;
  PyObject *offset = PyObject_CallFunctionObjArgs(torch.storage_offset, object, NULL);
  int64_t elements;
  const bool known = offset && python_integer(offset, &elements);
  Py_XDECREF(offset);
  return known && address != (uint64_t)elements * tensor->bits / 8;
}

/* DLPack gives the memory of a lazily negated tensor, such as z.conj().imag, and omits the sign. */
static bool has_true_sign(PyObject *object) {
  PyObject *negated = PyObject_CallFunctionObjArgs(torch.is_neg, object, NULL);
  Py_XDECREF(negated);
  return negated == Py_False;
}

/* Returns false, perhaps with an exception, for what it leaves to the Python half. */
static bool from_torch(PyObject *object, fp8d_tensor *tensor, int64_t *device) {
  dl_tensor from;
  if (!torch.exchange || torch.exchange->borrow(object, &from) != 0) return false;
  if (from.device_type != DL_CPU && from.device_type != DL_CUDA) return false;
  if (from.rank > FP8D_MAX_RANK || !from.data) return false;
  *tensor = (fp8d_tensor){dtype_of(&from), from.rank, .data = from.data + from.byte_offset};
  int64_t stride = 1;
  for (int i = from.rank - 1; i >= 0; i--) {
    if (from.strides && from.shape[i] != 1 && from.strides[i] != stride) return false;
    tensor->shape[i] = from.shape[i];
    stride *= from.shape[i];
  }
  if (from.device_type == DL_CUDA) {
    tensor->place = FP8D_DEVICE;
    *device = from.device;
  }
  return tensor->dtype != FP8D_DTYPE_UNSET && has_storage(object, &from) && has_true_sign(object);
}

/* Likewise. No format is asked for, since the buffer protocol has none for bf16 and FP8. The dtype
 * must be one that the table already holds, which is never one of the other byte order. */
static bool from_buffer(PyObject *object, bool writes, fp8d_tensor *tensor) {
  static PyObject *dtype_key;
  if (!dtype_key && !(dtype_key = PyUnicode_InternFromString("dtype"))) return false;
  Py_buffer view;
  if (!PyObject_CheckBuffer(object) ||
      PyObject_GetBuffer(object, &view, PyBUF_C_CONTIGUOUS | (writes ? PyBUF_WRITABLE : 0)) != 0)
    return false;
  *tensor = (fp8d_tensor){.rank = view.ndim, .data = view.buf};
  for (int i = 0; i < fp8_min(view.ndim, FP8D_MAX_RANK); i++) tensor->shape[i] = view.shape[i];
  const int64_t item_bytes = view.itemsize;
  PyBuffer_Release(&view);
  PyObject *dtype = PyObject_GetAttr(object, dtype_key);
  PyObject *number = dtype ? PyDict_GetItemWithError(python_python.dtypes, dtype) : NULL;
  if (number) tensor->dtype = (fp8d_dtype)PyLong_AsLong(number);
  Py_XDECREF(dtype);
  return number && fp8_dtype_bytes(tensor->dtype) == item_bytes;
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
  if (!batch->staging && !(batch->staging = PyObject_CallNoArgs(python_python.staging)))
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
  const bool is_torch = Py_TYPE(object) == torch.tensor || Py_TYPE(object) == torch.parameter;
  if (is_torch ? from_torch(object, tensor, &device) : from_buffer(object, writes, tensor)) {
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

bool python_publish(const python_batch *batch) {
  if (batch->staging && !succeeded(PyObject_CallMethod(batch->staging, "publish", NULL)))
    return false;
  if (!batch->written) return true;
  Py_ssize_t count = 0;
  for (const python_kept *node = batch->written; node; node = node->next) count++;
  PyObject *tensors = PyTuple_New(count);
  if (!tensors) return false;
  for (const python_kept *node = batch->written; node; node = node->next)
    PyTuple_SetItem(tensors, --count, Py_NewRef(node->object));
  PyObject *result = PyObject_CallFunctionObjArgs(torch.increment_version, tensors, NULL);
  Py_DECREF(tensors);
  return succeeded(result);
}
