/* Running `fp8` from a test. Its arguments are one string, split at spaces. */
#pragma once

#include "tests/files/make_files.h"
#include "tests/support/process.h"

extern test_process fp8; /* the latest run */

__attribute__((format(printf, 1, 2))) void fp8_start(const char *format, ...);

/* Fails the test unless the command exits with 0. Returns what it printed. */
const char *fp8_succeeds(void);
#define FP8(...) (fp8_start(__VA_ARGS__), fp8_succeeds())

/* Likewise, and parses it. The result lasts until the next such call. */
json_t *fp8_parsed(void);
#define FP8_JSON(...) (fp8_start(__VA_ARGS__), fp8_parsed())

/* Fails the test unless the command exits with `status` and one line of error that holds `part`. */
void fp8_fails(int status, const char *part);
#define FP8_FAILS(status, part, ...) (fp8_start(__VA_ARGS__), fp8_fails(status, part))

/* The number at a path such as "tensors/w/snr_db". */
double json_number_at(const json_t *json, const char *path);

void expect_same_files(const char *a, const char *b);
