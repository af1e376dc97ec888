/* One JSON object a line on standard error. Safe from any thread, and it never waits for a slow
 * reader: lines that find the queue full are dropped and counted. */
#pragma once

#include <stdbool.h>

typedef enum fp8_log_level {
  FP8_LOG_DEBUG,
  FP8_LOG_INFO,
  FP8_LOG_WARNING,
  FP8_LOG_ERROR
} fp8_log_level;

/* Returns false if `name` is not that of a level. */
bool fp8_log_level_from_name(const char *name, fp8_log_level *level);

void fp8_log_start(fp8_log_level least);
/* Writes what is queued. */
void fp8_log_stop(void);

/* `fields` are pairs of key and text, up to a NULL key. The text may be anything a user sent. */
void fp8_log_fields(fp8_log_level level, const char *event, const char *const *fields);

/* FP8_LOG(INFO, "listening", "address", address) */
#define FP8_LOG(level, event, ...)                                                                 \
  fp8_log_fields(FP8_LOG_##level, event, (const char *const[]){__VA_ARGS__, NULL})
