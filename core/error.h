/* Filling in errors, and keeping users' text harmless inside them. */
#pragma once

#include <stdbool.h>

#include "fp8d.h"

/* Sets `error` (which may be NULL) with the outcome FP8D_NOT_RUN. The message is escaped, so names
 * and paths can go in as they are. */
__attribute__((format(printf, 3, 4))) void fp8_error_set(fp8d_error *error, fp8d_status status,
                                                         const char *format, ...);

/* fp8_error_set as an expression that yields `status`, in a form that static analysis can see. */
#define fp8_fail(error, status, ...) (fp8_error_set(error, status, __VA_ARGS__), (status))
#define fp8_fail_memory(error) fp8_fail(error, FP8D_NO_MEMORY, "out of memory")

/* Puts "CONTEXT: " before the message. */
__attribute__((format(printf, 2, 3))) void fp8_error_prefix(fp8d_error *error, const char *format,
                                                            ...);

#define FP8_TRY(call)                                                                              \
  do {                                                                                             \
    fp8d_status tried_ = (call);                                                                   \
    if (tried_ != FP8D_OK) return tried_;                                                          \
  } while (0)

/* Copies `text`, writing control characters, bidirectional overrides and bytes that are not UTF-8
 * as \xNN. Cuts at a character's edge and always terminates. Returns `out`. */
char *fp8_escape(char *out, size_t capacity, const char *text);

bool fp8_is_utf8(const char *text, size_t length);

/* `why` is FP8D_DEADLINE or FP8D_CANCELLED. */
static inline fp8d_status fp8_fail_stopped(fp8d_error *error, fp8d_status why) {
  return fp8_fail(error, why,
                  why == FP8D_DEADLINE ? "the deadline passed" : "the call was cancelled");
}
