/* Device memory for embedded engines, from PyTorch's allocator.
 *
 * A block is a tensor of bytes that Python never sees, made through the C interface that PyTorch
 * keeps stable for compiled models (torch/csrc/inductor/aoti_torch/c/shim.h). It needs no GIL, so
 * the engine's threads can call it, also while the interpreter shuts down. A tensor belongs to the
 * stream that is current when it is made, and during a capture it comes from the graph's pool. */
#include "client/python/native/native.h"

#include <dlfcn.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Each is PyTorch's function of the same name after "aoti_torch_". A status of 0 is success. */
static struct {
  int32_t (*dtype_uint8)(void);
  int32_t (*device_type_cuda)(void);
  int32_t (*create_cuda_stream_guard)(void *stream, int32_t device, void **guard);
  int32_t (*delete_cuda_stream_guard)(void *guard);
  int32_t (*empty_strided)(int64_t rank, const int64_t *shape, const int64_t *strides,
                           int32_t dtype, int32_t device_type, int32_t device, void **tensor);
  int32_t (*get_data_ptr)(void *tensor, void **data);
  int32_t (*delete_tensor_object)(void *tensor);
} shim;
static atomic_bool has_shim;

typedef struct block {
  void *data, *tensor;
} block;

/* A tree of the blocks in use, by `data`. */
static void *blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_blocks(const void *one, const void *other) {
  const uintptr_t left = (uintptr_t)((const block *)one)->data;
  const uintptr_t right = (uintptr_t)((const block *)other)->data;
  return (left > right) - (left < right);
}

static bool add_block(block *added) {
  pthread_mutex_lock(&blocks_lock);
  const bool has_room = tsearch(added, &blocks, compare_blocks) != NULL;
  pthread_mutex_unlock(&blocks_lock);
  return has_room;
}

static block *take_block(void *data) {
  const block key = {data};
  pthread_mutex_lock(&blocks_lock);
  block *const *node = tfind(&key, &blocks, compare_blocks);
  block *found = node ? *node : NULL;
  if (found) tdelete(&key, &blocks, compare_blocks);
  pthread_mutex_unlock(&blocks_lock);
  return found;
}

static void discard(block *unused) {
  if (unused && unused->tensor) shim.delete_tensor_object(unused->tensor);
  free(unused);
}

static bool make_tensor(block *to, int device, size_t bytes, void *stream) {
  /* An empty tensor would have no address. */
  const int64_t length = fp8_max((int64_t)bytes, 1), stride = 1;
  void *guard;
  if (shim.create_cuda_stream_guard(stream, device, &guard) != 0) return false;
  const int32_t status = shim.empty_strided(1, &length, &stride, shim.dtype_uint8(),
                                            shim.device_type_cuda(), device, &to->tensor);
  shim.delete_cuda_stream_guard(guard);
  return status == 0 && shim.get_data_ptr(to->tensor, &to->data) == 0 && to->data;
}

static void *allocate(void *context, int device, size_t bytes, void *stream) {
  (void)context;
  block *made = has_shim ? calloc(1, sizeof *made) : NULL;
  if (made && make_tensor(made, device, bytes, stream) && add_block(made)) return made->data;
  discard(made);
  return NULL;
}

/* PyTorch gives the memory only to later work on the tensor's stream, so nothing has to wait. */
static void release(void *context, int device, void *data, void *stream) {
  (void)context, (void)device, (void)stream;
  discard(take_block(data));
}

const fp8d_allocator python_allocator = {allocate, release};

PyObject *python_find_allocator(PyObject *module, PyObject *args) {
  (void)module;
  const char *path;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  void *library = has_shim ? NULL : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
#define FIND(name) (*(void **)&shim.name = dlsym(library, "aoti_torch_" #name))
  if (library)
    has_shim = FIND(dtype_uint8) && FIND(device_type_cuda) && FIND(create_cuda_stream_guard) &&
               FIND(delete_cuda_stream_guard) && FIND(empty_strided) && FIND(get_data_ptr) &&
               FIND(delete_tensor_object);
#undef FIND
  return PyBool_FromLong(has_shim);
}
