/* One JSON object a line on standard error. Safe from any thread, and it never waits for a slow
 * reader: lines that find the queue full are dropped and counted. */
#pragma once

#include <stdbool.h>

typedef enum server_log_level {
  SERVER_LOG_DEBUG,
  SERVER_LOG_INFO,
  SERVER_LOG_WARNING,
  SERVER_LOG_ERROR
} server_log_level;

/* Returns false if `name` is not that of a level. */
bool server_log_level_from_name(const char *name, server_log_level *level);

void server_log_start(server_log_level least);
/* Writes what is queued. */
void server_log_stop(void);

/* `fields` are pairs of key and text, up to a NULL key. The text may be anything a user sent. */
void server_log_fields(server_log_level level, const char *event, const char *const *fields);

/* SERVER_LOG(INFO, "listening", "address", address) */
#define SERVER_LOG(level, event, ...)                                                              \
  server_log_fields(SERVER_LOG_##level, event, (const char *const[]){__VA_ARGS__, NULL})
