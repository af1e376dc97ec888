#include "conformance/judge/folder.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "files/output.h"

bool judge_is_directory(const char *path) {
  struct stat found;
  return stat(path, &found) == 0 ? S_ISDIR(found.st_mode) : *path && path[strlen(path) - 1] == '/';
}

fp8d_status judge_source_open(const char *path, judge_source *source, fp8d_error *error) {
  *source = (judge_source){path};
  struct stat found;
  if (stat(path, &found) == 0 && S_ISDIR(found.st_mode)) return FP8D_OK;
  return file_open(path, NULL, &source->file, error);
}

static fp8d_status check_size(const char *name, int64_t bytes, const fp8d_tensor *tensor,
                              fp8d_error *error) {
  if (bytes == fp8_tensor_bytes(tensor)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s has %lld bytes, but %s %s needs %lld", name,
                  (long long)bytes, fp8d_dtype_name(tensor->dtype), fp8_shape_of(tensor).text,
                  (long long)fp8_tensor_bytes(tensor));
}

static fp8d_status read_raw(const char *directory, const char *name, const fp8d_tensor *tensor,
                            fp8d_error *error) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s.bin", directory, name);
  struct stat found;
  if (stat(path, &found) != 0)
    return fp8_fail(error, errno == ENOENT ? FP8D_NOT_FOUND : FP8D_IO, "%s: %s", path,
                    strerror(errno));
  FP8_TRY(check_size(name, S_ISREG(found.st_mode) ? found.st_size : 0, tensor, error));
  FILE *file = fopen(path, "rbe");
  const bool is_read = file && fread(tensor->data, (size_t)found.st_size, 1, file) == 1;
  if (file) fclose(file);
  return is_read ? FP8D_OK : fp8_fail(error, FP8D_IO, "%s: %s", path, strerror(errno));
}

fp8d_status judge_source_read(const judge_source *source, const char *name,
                              const fp8d_tensor *tensor, fp8d_error *error) {
  if (!source->file) return read_raw(source->path, name, tensor, error);
  const file_entry *entry = file_find(source->file, name);
  if (!entry) return fp8_fail(error, FP8D_NOT_FOUND, "there is no tensor %s", name);
  if (entry->dtype != tensor->dtype && entry->dtype != FP8D_U8)
    return fp8_fail(error, FP8D_INVALID, "%s is %s, not %s or u8", name, entry->type->name,
                    fp8d_dtype_name(tensor->dtype));
  FP8_TRY(check_size(name, entry->bytes, tensor, error));
  return file_entry_read(entry, 0, tensor->data, entry->bytes, error);
}

fp8d_status judge_save_in(const char *directory, const char *name, const char *suffix,
                          const void *data, int64_t bytes, fp8d_error *error) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s%s", directory, name, suffix);
  return file_output_save(path, data, bytes, error);
}
