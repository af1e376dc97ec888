#include "models/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WALK_DESCRIPTORS = 16, COPY_BYTES = 64 << 10 };

model_path model_path_of(const char *directory, const char *name) {
  model_path path;
  const size_t length = strlen(directory);
  const char *slash = length == 0 || directory[length - 1] == '/' ? "" : "/";
  if (snprintf(path.text, sizeof path.text, "%s%s%s", directory, slash, name) < 0) path.text[0] = 0;
  return path;
}

fp8d_status model_path_resolve(const char *path, model_path *resolved, fp8d_error *error) {
  *resolved = model_path_of("", path[0] == '/' ? "/" : ".");
  model_path parts = model_path_of("", path), next = *resolved;
  if (!realpath(next.text, resolved->text)) return model_disk_fail(error, "find", path);
  for (char *rest = parts.text, *part; (part = strsep(&rest, "/"));) {
    if (!*part || strcmp(part, ".") == 0) continue;
    next = model_path_of(resolved->text, part);
    if (realpath(next.text, resolved->text)) continue;
    if (errno != ENOENT || strcmp(part, "..") == 0) return model_disk_fail(error, "create", path);
    *resolved = next;
  }
  return FP8D_OK;
}

bool model_path_lies_in(const char *path, const char *directory) {
  model_path inner, outer;
  if (model_path_resolve(path, &inner, NULL) || model_path_resolve(directory, &outer, NULL))
    return false;
  const size_t length = strlen(outer.text);
  return strncmp(inner.text, outer.text, length) == 0 && strcspn(inner.text + length, "/") == 0;
}

fp8d_status model_disk_fail(fp8d_error *error, const char *verb, const char *path) {
  const int cause = errno;
  fp8_error_set(error, cause == ENOENT ? FP8D_NOT_FOUND : FP8D_IO, "cannot %s %s: %s", verb, path,
                strerror(cause));
  return cause == ENOENT ? FP8D_NOT_FOUND : FP8D_IO;
}

bool model_disk_exists(const char *path) {
  struct stat about;
  return lstat(path, &about) == 0;
}

bool model_disk_is_directory(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

fp8d_status model_disk_read(const char *path, size_t limit, char **text, size_t *size,
                            fp8d_error *error) {
  struct stat about;
  if (stat(path, &about) != 0) return model_disk_fail(error, "read", path);
  if (!S_ISREG(about.st_mode)) return fp8_fail(error, FP8D_BAD_FILE, "%s is not a file", path);
  if ((size_t)about.st_size > limit)
    return fp8_fail(error, FP8D_LIMIT, "%s is larger than the limit of %zu bytes", path, limit);
  FILE *file = fopen(path, "rbe");
  if (!file) return model_disk_fail(error, "read", path);
  *text = calloc((size_t)about.st_size + 1, 1);
  *size = *text ? fread(*text, 1, (size_t)about.st_size, file) : 0;
  fp8d_status status = *text ? FP8D_OK : fp8_fail_memory(error);
  if (ferror(file)) {
    status = model_disk_fail(error, "read", path);
    free(*text);
  }
  fclose(file);
  return status;
}

static fp8d_status close_flushed(FILE *file, const char *path, fp8d_error *error) {
  fp8d_status status = FP8D_OK;
  if (ferror(file) || fflush(file) != 0 || (fsync(fileno(file)) != 0 && errno != EINVAL))
    status = model_disk_fail(error, "write", path);
  if (fclose(file) != 0 && status == FP8D_OK) status = model_disk_fail(error, "write", path);
  return status;
}

fp8d_status model_disk_write(const char *path, const void *data, size_t size, fp8d_error *error) {
  FILE *file = fopen(path, "wbe");
  if (!file) return model_disk_fail(error, "write", path);
  fwrite(data, 1, size, file);
  return close_flushed(file, path, error);
}

static fp8d_status copy_from(FILE *in, const char *from, const char *to, fp8d_error *error) {
  FILE *out = fopen(to, "wbe");
  if (!out) return model_disk_fail(error, "write", to);
  char buffer[COPY_BYTES];
  for (size_t size; !ferror(out) && (size = fread(buffer, 1, sizeof buffer, in)) > 0;)
    fwrite(buffer, 1, size, out);
  if (!ferror(in)) return close_flushed(out, to, error);
  const fp8d_status status = model_disk_fail(error, "read", from);
  fclose(out);
  return status;
}

fp8d_status model_disk_copy(const char *from, const char *to, fp8d_error *error) {
  FILE *in = fopen(from, "rbe");
  if (!in) return model_disk_fail(error, "read", from);
  const fp8d_status status = copy_from(in, from, to, error);
  fclose(in);
  return status;
}

fp8d_status model_disk_make_parents(const char *path, fp8d_error *error) {
  model_path copy = model_path_of("", path);
  for (char *slash = copy.text; *slash && (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    if (!model_disk_is_directory(copy.text) && mkdir(copy.text, 0777) != 0 && errno != EEXIST)
      return model_disk_fail(error, "create", copy.text);
    *slash = '/';
  }
  return FP8D_OK;
}

void model_disk_sync_directory(const char *path) {
  const int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return;
  fsync(directory); /* some file systems cannot, and need not */
  close(directory);
}

static int sync_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
  (void)about, (void)walk;
  if (kind == FTW_DP) model_disk_sync_directory(path);
  return 0;
}

void model_disk_sync_tree(const char *path) {
  nftw(path, sync_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
  (void)about, (void)kind, (void)walk;
  return remove(path);
}

fp8d_status model_disk_remove_tree(const char *path, fp8d_error *error) {
  if (nftw(path, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT)
    return FP8D_OK;
  return model_disk_fail(error, "remove", path);
}

static int is_child(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
  return strcmp((*a)->d_name, (*b)->d_name);
}

fp8d_status model_listing_read(model_listing *listing, const char *path, fp8d_error *error) {
  listing->count = scandir(path, &listing->entries, is_child, by_bytes);
  if (listing->count >= 0) return FP8D_OK;
  *listing = (model_listing){0};
  return model_disk_fail(error, "list", path);
}

const char *model_listing_name(const model_listing *listing, int index) {
  return listing->entries[index]->d_name;
}

void model_listing_free(model_listing *listing) {
  for (int i = 0; i < listing->count; i++) free(listing->entries[i]);
  free(listing->entries);
}
