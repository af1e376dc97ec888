/* Opens bytes as a tensor file, reads all of it, and checks what the reader promises. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files/file.h"

static void check_entry(const file_reader *file, const file_entry *entry) {
  char *data = malloc((size_t)entry->bytes + 1);
  if (file_entry_read(entry, 0, data, entry->bytes, NULL) != FP8D_OK) abort();
  free(data);
  if (file_find(file, entry->name) != entry) abort();
  json_t *name = file_name_json(entry->name);
  if (!name) abort();
  json_decref(name);
  int64_t shape[FILE_MAX_RANK];
  file_entry_scale_shape(entry, (fp8d_tile)FP8D_TILE_BLOCK, shape);
  (void)file_entry_shape(entry);
}

/* The file is `head`, then `data`. */
static void open_tensor_file(const void *head, size_t head_size, const void *data, size_t size) {
  const int fd = memfd_create("input", 0);
  if (write(fd, head, head_size) < 0 || write(fd, data, size) < 0) abort();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  file_reader *file;
  fp8d_error error = {0};
  if (file_open(path, NULL, &file, &error) == FP8D_OK) {
    for (size_t i = 0; i < file->count; i++) check_entry(file, &file->entries[i]);
    file_close(file);
  } else if (!*error.message || strchr(error.message, '\n')) {
    abort();
  }
  close(fd);
}
