#include "tests/files/make_files.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static fp8_arena memory;
static file_reader *files[1024];
static size_t file_count;

static void finish(FILE *file, const void *data, int64_t bytes) {
  if (data) ck_assert_uint_eq(fwrite(data, 1, (size_t)bytes, file), (size_t)bytes);
  ck_assert_int_eq(fflush(file), 0);
  if (!data) ck_assert_int_eq(ftruncate(fileno(file), ftell(file) + bytes), 0);
  fclose(file);
}

void test_raw_safetensors(const char *path, const char *header, const void *data, int64_t bytes) {
  FILE *file = fopen(path, "wb");
  const uint64_t length = strlen(header);
  fwrite(&length, sizeof length, 1, file);
  for (; *header; header++) fputc(*header == '\'' ? '"' : *header, file);
  finish(file, data, bytes);
}

void test_raw_npy(const char *path, int version, const char *header, const void *data,
                  int64_t bytes) {
  FILE *file = fopen(path, "wb");
  const uint32_t length = (uint32_t)strlen(header) + 1;
  fprintf(file, "\x93NUMPY%c%c", version, 0);
  fwrite(&length, version == 1 ? 2 : 4, 1, file);
  fprintf(file, "%s\n", header);
  finish(file, data, bytes);
}

void test_save(const char *path, const test_tensor *tensors) {
  size_t count = 0;
  while (tensors[count].name) count++;
  const file_entry **entries = test_zeros((int64_t)(count * sizeof(file_entry *)));
  file_writer *writer;
  ASSERT_OK(file_writer_new(path, &writer, &test_error));
  for (size_t i = 0; i < count; i++)
    ASSERT_OK(file_writer_add(writer, tensors[i].name, fp8_dtype_info_of(tensors[i].dtype),
                              tensors[i].rank, tensors[i].shape, &entries[i], &test_error));
  ASSERT_OK(file_writer_begin(writer, NULL, &test_error));
  for (size_t i = 0; i < count; i++)
    ASSERT_OK(file_entry_write(entries[i], 0, tensors[i].data, entries[i]->bytes, &test_error));
  ASSERT_OK(file_writer_commit(writer, &test_error));
  file_writer_close(writer);
}

file_reader *test_open(const char *path) {
  ck_assert_uint_lt(file_count, sizeof files / sizeof(file_reader *));
  ASSERT_OK(file_open(path, NULL, &files[file_count], &test_error));
  return files[file_count++];
}

__attribute__((destructor)) static void close_files(void) {
  while (file_count > 0) file_close(files[--file_count]);
}

const file_entry *test_entry(const file_reader *file, const char *name) {
  const file_entry *entry = file_find(file, name);
  ck_assert_msg(entry, "%s has no tensor %s", file->path, name);
  return entry;
}

void *test_zeros(int64_t bytes) {
  void *data = fp8_arena_alloc(&memory, (size_t)bytes, 1);
  ck_assert_ptr_nonnull(data);
  return memset(data, 0, (size_t)bytes);
}

void *test_data(const file_entry *entry) {
  void *data = test_zeros(entry->bytes);
  ASSERT_OK(file_entry_read(entry, 0, data, entry->bytes, &test_error));
  return data;
}

void *test_expect(const char *path, const char *name, const char *description) {
  const file_entry *entry = test_entry(test_open(path), name);
  char found[256];
  snprintf(found, sizeof found, "%s%s", entry->type->name, file_entry_shape(entry).text);
  ck_assert_str_eq(found, description);
  return test_data(entry);
}

int test_count_files(void) {
  DIR *directory = opendir(".");
  int count = -2;
  while (readdir(directory)) count++;
  closedir(directory);
  return count;
}
