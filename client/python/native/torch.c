/* Reads PyTorch tensors through DLPack's C exchange API. */
#include "client/python/native/native.h"

python_torch_table python_torch;

PyObject *python_use_torch(PyObject *module, PyObject *args) {
  (void)module;
  static const char NAME[] = "dlpack_exchange_api";
  python_torch_table *to = &python_torch;
  PyObject *capsule;
  if (!PyArg_ParseTuple(args, "O!O!OOOOOO", &PyType_Type, &to->tensor, &PyType_Type, &to->parameter,
                        &to->increment_version, &to->is_neg, &to->storage_offset,
                        &to->storage_address, &to->stream, &capsule))
    return NULL;
  Py_INCREF(args); /* which keeps them all */
  const DLPackExchangeAPI *exchange =
      PyCapsule_IsValid(capsule, NAME) ? PyCapsule_GetPointer(capsule, NAME) : NULL;
  if (exchange && exchange->header.version.major == DLPACK_MAJOR_VERSION)
    to->borrow = exchange->dltensor_from_py_object_no_sync;
  return PyBool_FromLong(to->borrow != NULL);
}

static fp8d_dtype dtype_of(DLDataType type) {
  if (type.lanes != 1) return FP8D_DTYPE_UNSET;
  switch (type.code << 8 | type.bits) {
#define X(NAME, CLASS, bits, safetensors, npy, numpy, dlpack)                                      \
  case (dlpack) << 8 | (bits): return FP8D_##NAME;
    FP8_DTYPE_TABLE(X)
#undef X
  default: return FP8D_DTYPE_UNSET;
  }
}

/* A tensor with no storage, such as a zero tensor or one whose storage was freed, has an address
 * all the same: its offset from NULL. Real memory seldom lies that low, so few tensors are asked.
 */
static bool has_storage(PyObject *object, const DLTensor *tensor) {
  const uint64_t address = (uintptr_t)tensor->data + tensor->byte_offset;
  if (address >> 40) return true;
  PyObject *offset = PyObject_CallFunctionObjArgs(python_torch.storage_offset, object, NULL);
  int64_t elements;
  const bool known = offset && python_integer(offset, &elements);
  Py_XDECREF(offset);
  return known && address != (uint64_t)elements * tensor->dtype.bits / 8;
}

/* DLPack gives the memory of a lazily negated tensor, such as z.conj().imag, and omits the sign. */
static bool has_true_sign(PyObject *object) {
  PyObject *negated = PyObject_CallFunctionObjArgs(python_torch.is_neg, object, NULL);
  Py_XDECREF(negated);
  return negated == Py_False;
}

bool python_torch_describe(PyObject *object, fp8d_tensor *tensor, int64_t *device) {
  DLTensor from;
  if (!python_torch.borrow || python_torch.borrow(object, &from) != 0) return false;
  if (from.device.device_type != kDLCPU && from.device.device_type != kDLCUDA) return false;
  if (from.ndim > FP8D_MAX_RANK || !from.data) return false;
  *tensor =
      (fp8d_tensor){dtype_of(from.dtype), from.ndim, .data = (char *)from.data + from.byte_offset};
  int64_t stride = 1;
  for (int i = from.ndim - 1; i >= 0; i--) {
    if (from.strides && from.shape[i] != 1 && from.strides[i] != stride) return false;
    tensor->shape[i] = from.shape[i];
    stride *= from.shape[i];
  }
  if (from.device.device_type == kDLCUDA) {
    tensor->place = FP8D_DEVICE;
    *device = from.device.device_id;
  }
  return tensor->dtype != FP8D_DTYPE_UNSET && has_storage(object, &from) && has_true_sign(object);
}
