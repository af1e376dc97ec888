#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/files/make_files.h"

#define ENTRY(dtype, shape, offsets)                                                               \
  "{'dtype':'" dtype "','shape':" shape ",'data_offsets':" offsets "}"
#define BYTE ENTRY("U8", "[1]", "[0,1]")

static void expect_refusal(const char *path, const char *part) {
  file_reader *file;
  ck_assert_int_ne(file_open(path, NULL, &file, &test_error), FP8D_OK);
  ck_assert_ptr_null(file);
  ASSERT_CONTAINS(test_error.message, part);
  ck_assert_ptr_eq(strstr(test_error.message, path), test_error.message);
}

START_TEST(reads_what_ordinary_files_hold) {
  test_raw_safetensors("a",
                       " \n{ 'f' : {'data_offsets':[3,7], 'extra':{'x':[1]}, 'shape':[],"
                       "'dtype':'F32'},\t'__metadata__':null, 'none':"               //
                       ENTRY("I64", "[4,0]", "[3,3]") ",'\\u6743\\ud83d\\ude00\\n':" //
                       ENTRY("U8", "[3]", "[0,3]") "}  ",
                       "\1\2\3\0\0\xC0\x3F", 7);
  ck_assert(*(float *)test_expect("a", "f", "f32[]") == 1.5F);
  ck_assert_mem_eq(test_expect("a", "权😀\n", "u8[3]"), "\1\2\3", 3);
  test_expect("a", "none", "i64[4,0]");
  test_raw_safetensors("b", "{}", NULL, 0);
  ck_assert_uint_eq(test_open("b")->count, 0);
}
END_TEST

/* A header of 0x0280 bytes starts as a pickle does, and one of 0x8B1F as gzip does. */
START_TEST(a_header_length_may_look_like_a_magic_number) {
  static const int lengths[] = {0x0280, 0x8B1F, 0x0A7B, 0x213C};
  char *header = test_zeros(lengths[_i] + 1);
  snprintf(header, (size_t)lengths[_i] + 1, "%-*s", lengths[_i], "{'a':" BYTE "}");
  test_raw_safetensors("a", header, "x", 1);
  ck_assert_mem_eq(test_expect("a", "a", "u8[1]"), "x", 1);
}
END_TEST

static void copy_file(const char *from, const char *to) {
  const file_reader *file = test_open(from);
  const file_entry *entries[32];
  file_writer *writer;
  ASSERT_OK(file_writer_new(to, &writer, &test_error));
  for (size_t i = 0; i < file->count; i++)
    ASSERT_OK(file_writer_add_like(writer, &file->entries[i], 0, &entries[i], &test_error));
  ASSERT_OK(file_writer_begin(writer, file->metadata, &test_error));
  for (size_t i = 0; i < file->count; i++)
    ASSERT_OK(file_entry_write(entries[i], 0, test_data(&file->entries[i]), entries[i]->bytes,
                               &test_error));
  ASSERT_OK(file_writer_commit(writer, &test_error));
  ck_assert_int_eq(file_writer_bytes(writer), test_open(to)->identity.st_size);
  file_writer_close(writer);
}

START_TEST(every_dtype_passes_through_and_comes_out_aligned) {
  static const struct {
    const char *name;
    int bits;
  } types[] = {{"F6_E2M3", 6},     {"F64", 64},    {"F4", 4},      {"BOOL", 8},
               {"U8", 8},          {"I8", 8},      {"I16", 16},    {"U16", 16},
               {"I32", 32},        {"U32", 32},    {"I64", 64},    {"U64", 64},
               {"C64", 64},        {"F6_E3M2", 6}, {"F16", 16},    {"BF16", 16},
               {"F32", 32},        {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8},
               {"F8_E5M2FNUZ", 8}, {"F8_E8M0", 8}};
  enum { COUNT = sizeof types / sizeof *types };
  char header[4096] = "{'__metadata__':{}";
  uint8_t data[2048];
  int end = 0;
  for (int i = 0; i < COUNT; i++) {
    const int bytes = 12 * types[i].bits / 8;
    snprintf(header + strlen(header), 128, ",'%s':" ENTRY("%s", "[3,4]", "[%d,%d]") "%s",
             types[i].name, types[i].name, end, end + bytes, i + 1 < COUNT ? "" : "}");
    end += bytes;
  }
  for (int i = 0; i < end; i++) data[i] = (uint8_t)(i * 7 + i / 256);
  test_raw_safetensors("in", header, data, end);
  copy_file("in", "out");
  const file_reader *out = test_open("out");
  ck_assert_str_eq(file_meta(out, "format"), "pt");
  for (int i = 0, start = 0; i < COUNT; start += 12 * types[i++].bits / 8) {
    const file_entry *entry = test_entry(out, types[i].name);
    ck_assert_str_eq(entry->type->safetensors, types[i].name);
    ck_assert_int_eq(entry->offset % fp8_ceil_div(types[i].bits, 8), 0);
    ck_assert_mem_eq(test_data(entry), data + start, 12 * types[i].bits / 8);
  }
}
END_TEST

START_TEST(names_and_metadata_keep_their_nuls) {
  test_raw_safetensors("in",
                       "{'__metadata__':{'k\\u0000ey':'a\\u0000b','format':'np'},'a\\u0000b':" BYTE
                       ",'a':" ENTRY("U8", "[1,1,1,1,1,1,1,1,1,1]", "[1,2]") "}",
                       "xy", 2);
  copy_file("in", "out");
  ck_assert_mem_eq(test_expect("out",
                               "a\xC0\x80"
                               "b",
                               "u8[1]"),
                   "x", 1);
  ck_assert_mem_eq(test_expect("out", "a", "u8[1,1,1,1,1,1,1,1,1,1]"), "y", 1);
  char *text = test_read_file("out", NULL);
  ASSERT_CONTAINS(text + 8, "{\"k\\u0000ey\":\"a\\u0000b\",\"format\":\"np\"},\"a\\u0000b\":");
  free(text);
}
END_TEST

static const struct {
  const char *header;
  int bytes;
  const char *message;
} inconsistent[] = {
    {"{'a':" BYTE ",'a':" ENTRY("U8", "[1]", "[1,2]") "}", 2, "duplicate tensor name 'a'"},
    {"{'a':" BYTE ",'\\u0061':" ENTRY("U8", "[0]", "[0,0]") "}", 1, "duplicate tensor name"},
    {"{'a':" BYTE ",'b':" BYTE "}", 1, "b: its data overlaps that of 'a'"},
    {"{'a':" ENTRY("U8", "[1]", "[2,3]") "}", 3, "a: a hole of 2 bytes"},
    {"{'a':" BYTE "}", 4, "3 trailing bytes"},
    {"{'a':" ENTRY("F32", "[4]", "[0,16]") "}", 9, "half-finished download"},
    {"{'a':" ENTRY("F32", "[4]", "[0,12]") "}", 12, "[4] of F32 needs 16 bytes"},
    {"{'a':" ENTRY("F4", "[3]", "[0,2]") "}", 2, "does not fill whole bytes"},
    {"{'a':" ENTRY("F7", "[1]", "[0,1]") "}", 1, "a: unknown dtype 'F7'"},
    {"{'a':" ENTRY("U8", "[-1]", "[0,1]") "}", 1, "negative dimension"},
    {"{'a':" ENTRY("U8", "[1.0]", "[0,1]") "}", 1, "not a list of integers"},
    {"{'a':" ENTRY("U8", "[4294967296,4294967296]", "[0,0]") "}", 0, "limit of 2^48"},
    {"{'a':" ENTRY("U8", "[1]", "[1,0]") "}", 1, "data_offsets"},
    {"{'a':" ENTRY("U8", "[1]", "[9223372036854775806,9223372036854775807]") "}", 1, "a hole"},
    {"{'a':{'shape':[1],'data_offsets':[0,1]}}", 1, "a: it has no dtype"},
    {"{'a':7}", 0, "a: it has no dtype"},
    {"{'__metadata__':{'k':1}}", 0, "'k' is not a string"},
    {"{'__metadata__':[]}", 0, "not an object"},
    {"{'__metadata__':{'fp8d.version':'3'}}", 0, "format version 3"},
    {"{'a':" BYTE, 1, "not valid JSON"},
    {"{'a':" BYTE ",}", 1, "not valid JSON"},
    {"{}x", 0, "text follows"},
    {"[]", 0, "not valid JSON"},
    {"{'\xFF':" BYTE "}", 1, "not valid JSON"},
    {"{'\\u001b[2J':7}", 0, "\\x1B[2J"},
};

START_TEST(refuses_an_inconsistent_file) {
  test_raw_safetensors("bad", inconsistent[_i].header, NULL, inconsistent[_i].bytes);
  expect_refusal("bad", inconsistent[_i].message);
}
END_TEST

#define BYTES(text) text, sizeof(text) - 1
static const struct {
  const char *content;
  size_t size;
  const char *message;
} foreign[] = {
    {BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"), "Git LFS"},
    {BYTES("GGUF\3\0\0\0\0\0\0\0"), "GGUF"},
    {BYTES("PK\3\4\0\0\x08\x08\0\0\0\0"), "PyTorch pickle"},
    {BYTES("\x80\2\x8A\nl\xFC\x9C"
           "F\xF9 j\xA8P\x19."),
     "Python pickle"},
    {BYTES("<!DOCTYPE html><html>"), "web page"},
    {BYTES("{\n  \"weight_map\": {}}"), "JSON text"},
    {BYTES("plain words, no more"), "neither safetensors nor .npy"},
    {BYTES("\1\xE1\xF5\5\0\0\0\0{}"), "past the limit of 100000000"},
    {BYTES("\0\0\0\0\0\0\0\0\0\0"), "half-finished download"},
    {BYTES(""), "empty"},
};

START_TEST(names_a_file_of_another_kind) {
  test_write_file("other", foreign[_i].content, foreign[_i].size);
  expect_refusal("other", foreign[_i].message);
}
END_TEST

START_TEST(refuses_what_is_no_file) {
  expect_refusal("absent", "no such file");
  ck_assert_int_eq(mkdir("folder", 0700), 0);
  expect_refusal("folder", "directory");
  ck_assert_int_eq(mkfifo("pipe", 0600), 0);
  expect_refusal("pipe", "not a regular file");
}
END_TEST

START_TEST(a_cut_anywhere_is_called_a_half_finished_download) {
  static const char *const paths[] = {"a.safetensors", "a.npy"};
  TEST_SAVE(paths[_i], {"a", FP8D_F32, 1, {3}, (float[]){1, 2, 3}});
  const file_entry *entry = test_entry(test_open(paths[_i]), "a");
  for (off_t size = entry->file->identity.st_size - 1; size >= 0; size--) {
    ck_assert_int_eq(truncate(paths[_i], size), 0);
    expect_refusal(paths[_i], "half-finished download");
    float data[3];
    ASSERT_FAILS(file_entry_read(entry, 0, data, sizeof data, &test_error), FP8D_IO, "shorter");
  }
}
END_TEST

START_TEST(the_writer_refuses_a_name_twice) {
  file_writer *writer;
  const file_entry *entry;
  ASSERT_OK(file_writer_new("out", &writer, &test_error));
  for (int i = 0; i < 2; i++)
    ASSERT_OK(
        file_writer_add(writer, "a", fp8_dtype_info_of(FP8D_U8), 0, NULL, &entry, &test_error));
  ASSERT_FAILS(file_writer_begin(writer, NULL, &test_error), FP8D_INVALID, "named 'a'");
  file_writer_close(writer);
  ck_assert_int_eq(test_count_files(), 0);
}
END_TEST

TEST_CASES(safetensors) {
  tcase_add_test(cases, reads_what_ordinary_files_hold);
  tcase_add_loop_test(cases, a_header_length_may_look_like_a_magic_number, 0, 4);
  tcase_add_test(cases, every_dtype_passes_through_and_comes_out_aligned);
  tcase_add_test(cases, names_and_metadata_keep_their_nuls);
  tcase_add_loop_test(cases, refuses_an_inconsistent_file, 0,
                      sizeof inconsistent / sizeof *inconsistent);
  tcase_add_loop_test(cases, names_a_file_of_another_kind, 0, sizeof foreign / sizeof *foreign);
  tcase_add_test(cases, refuses_what_is_no_file);
  tcase_add_loop_test(cases, a_cut_anywhere_is_called_a_half_finished_download, 0, 2);
  tcase_add_test(cases, the_writer_refuses_a_name_twice);
}
