#include "tensor_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  open_tensor_file("", 0, data, size);
  /* Again with the length mended, so that changes to the JSON get past it. */
  const uint8_t *brace = size > 8 ? memrchr(data + 8, '}', size - 8) : NULL;
  if (!brace) return 0;
  const uint64_t length = (uint64_t)(brace - data) - 7;
  open_tensor_file(&length, sizeof length, data + 8, size - 8);
  return 0;
}
