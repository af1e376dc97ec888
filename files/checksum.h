/* A safetensors file can hold its own CRC-32: that of all its bytes, with eight zeros in the place
 * of the checksum's hexadecimal digits. */
#pragma once

#include "files/reader.h"

#define FILE_CHECKSUM_KEY "fp8d.crc32"
#define FILE_CHECKSUM_BLANK "00000000"
#define FILE_CHECKSUM_DIGITS 8

/* Where the digits are in the start of a file, or -1. */
int64_t file_checksum_find(const char *start, size_t size);

/* The exclusive or of this over all pieces of a file, in any order, is its CRC-32. */
uint32_t file_checksum_of_piece(const void *data, int64_t bytes, int64_t bytes_after);

/* Reads the whole file, if it has a checksum. The error names no path. */
fp8d_status file_checksum_verify(const file_reader *file, fp8d_error *error);
