#include "files/checksum.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "files/io.h"

enum { PIECE_BYTES = 1 << 20 };

int64_t file_checksum_find(const char *start, size_t size) {
  static const char KEY[] = "\"" FILE_CHECKSUM_KEY "\":\"";
  const char *key = memmem(start, size, KEY, strlen(KEY));
  const int64_t digits = key ? key - start + (int64_t)strlen(KEY) : -1;
  return digits + FILE_CHECKSUM_DIGITS <= (int64_t)size ? digits : -1;
}

uint32_t file_checksum_of_piece(const void *data, int64_t bytes, int64_t bytes_after) {
  return (uint32_t)crc32_combine(crc32_z(0, data, (size_t)bytes), 0, bytes_after);
}

static fp8d_status sum_file(const file_reader *file, char *piece, uint32_t *sum,
                            fp8d_error *error) {
  const int64_t size = file->identity.st_size;
  for (int64_t offset = 0; offset < size; offset += PIECE_BYTES) {
    const int64_t bytes = fp8_min(size - offset, PIECE_BYTES);
    FP8_TRY(file_read_at(file->fd, offset, piece, bytes, error));
    const int64_t digits = offset ? -1 : file_checksum_find(piece, (size_t)bytes);
    if (digits >= 0) memset(piece + digits, '0', FILE_CHECKSUM_DIGITS);
    *sum ^= file_checksum_of_piece(piece, bytes, size - offset - bytes);
  }
  return FP8D_OK;
}

fp8d_status file_checksum_verify(const file_reader *file, fp8d_error *error) {
  const char *stated = json_string_value(json_object_get(file->metadata, FILE_CHECKSUM_KEY));
  if (!stated) return FP8D_OK;
  char *piece = malloc(PIECE_BYTES);
  if (!piece) return fp8_fail_memory(error);
  uint32_t sum = 0;
  const fp8d_status status = sum_file(file, piece, &sum, error);
  free(piece);
  char found[FILE_CHECKSUM_DIGITS + 1];
  snprintf(found, sizeof found, "%08x", sum);
  if (status || strcmp(found, stated) == 0) return status;
  return fp8_fail(error, FP8D_BAD_FILE,
                  "it is damaged: its checksum is %s, not %s; if it was edited on purpose, remove "
                  "the key " FILE_CHECKSUM_KEY " from its metadata",
                  found, stated);
}
