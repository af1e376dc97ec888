/* Notices when a PyTorch tensor is no longer what it was: at another address, on another device, or
 * with another dtype, shape or strides. */
#include "client/python/native/native.h"

enum { CACHE_LINE = 64, PREFETCH_DISTANCE = 8 };

/* A tensor as it was. */
struct python_watched {
  PyObject *object;
  uintptr_t address;
  DLDevice device;
  DLDataType dtype;
  int32_t rank;
  const int64_t *layout; /* the length and the stride of each dimension */
  /* Where PyTorch had its records of the tensor. They may be gone, and are only ever prefetched. */
  const char *shape_record, *storage_record;
};

static bool borrow(PyObject *object, DLTensor *tensor) {
  if (python_torch.borrow(object, tensor) == 0) return tensor->strides || !tensor->ndim;
  PyErr_Clear();
  return false;
}

static const char *storage_record_of(PyObject *object) {
  PyObject *address = PyObject_CallFunctionObjArgs(python_torch.storage_address, object, NULL);
  const char *record = address ? PyLong_AsVoidPtr(address) : NULL;
  Py_XDECREF(address);
  PyErr_Clear();
  return record;
}

/* A tensor that DLPack cannot describe gets the rank -1, and so always counts as changed. */
static bool record(struct python_watched *to, PyObject *object, fp8_arena *arena) {
  *to = (struct python_watched){object, .rank = -1, .storage_record = storage_record_of(object)};
  DLTensor now;
  if (!borrow(object, &now)) return true;
  int64_t *layout = fp8_arena_alloc(arena, (size_t)now.ndim + 1, 2 * sizeof *layout);
  if (!layout) return false;
  for (int i = 0; i < now.ndim; i++) {
    layout[2 * i] = now.shape[i];
    layout[2 * i + 1] = now.strides[i];
  }
  to->address = (uintptr_t)now.data + now.byte_offset;
  to->device = now.device;
  to->dtype = now.dtype;
  to->rank = now.ndim;
  to->layout = layout;
  to->shape_record = (const char *)now.shape;
  return true;
}

bool python_watch_start(python_watch *watch, PyObject *tensors) {
  watch->tensors = Py_NewRef(tensors);
  const size_t count = (size_t)PyTuple_Size(tensors);
  if (!count) return true;
  if (!python_torch.borrow) {
    PyErr_SetString(PyExc_TypeError, "watching tensors needs DLPack's C exchange API");
    return false;
  }
  watch->items = fp8_arena_alloc(&watch->arena, count, sizeof *watch->items);
  bool ok = watch->items != NULL;
  for (size_t i = 0; ok && i < count; i++)
    ok = record(&watch->items[i], PyTuple_GetItem(tensors, (Py_ssize_t)i), &watch->arena);
  if (!ok) return PyErr_NoMemory() != NULL;
  watch->count = count;
  return true;
}

/* A run pushes everything else out of the cache. Borrowing then follows three pointers, each a miss
 * that waits for the last: the Python object, its TensorImpl and that one's storage. The TensorImpl
 * is about three cache lines long, and has the shape in its second. */
static inline __attribute__((always_inline)) void prefetch(const struct python_watched *item) {
  __builtin_prefetch(item->object);
  for (int line = -1; line <= 2; line++) __builtin_prefetch(item->shape_record + line * CACHE_LINE);
  __builtin_prefetch(item->storage_record);
  __builtin_prefetch(item->storage_record + CACHE_LINE - 1);
}

static bool is_unchanged(const struct python_watched *was) {
  DLTensor now;
  if (!borrow(was->object, &now) || now.ndim != was->rank ||
      (uintptr_t)now.data + now.byte_offset != was->address ||
      memcmp(&now.device, &was->device, sizeof now.device) != 0 ||
      memcmp(&now.dtype, &was->dtype, sizeof now.dtype) != 0)
    return false;
  for (int i = 0; i < now.ndim; i++)
    if (now.shape[i] != was->layout[2 * i] || now.strides[i] != was->layout[2 * i + 1])
      return false;
  return true;
}

bool python_watch_is_unchanged(const python_watch *watch) {
  for (size_t i = 0; i < watch->count; i++) {
    if (i + PREFETCH_DISTANCE < watch->count) prefetch(&watch->items[i + PREFETCH_DISTANCE]);
    if (!is_unchanged(&watch->items[i])) return false;
  }
  return true;
}

void python_watch_free(python_watch *watch) {
  Py_XDECREF(watch->tensors);
  fp8_arena_free(&watch->arena);
}
