#include "tensor_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  open_tensor_file("", 0, data, size);
  /* Again with the magic and length mended, so that changes to the header get past them. */
  const uint8_t *newline = size > 10 ? memchr(data + 10, '\n', size - 10) : NULL;
  if (!newline) return 0;
  const size_t length = (size_t)(newline - data) - 9;
  const uint8_t head[] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, length & 0xFF, length >> 8 & 0xFF};
  open_tensor_file(head, sizeof head, data + 10, size - 10);
  return 0;
}
