/* Moves an operation's kind, options and parameters between fp8d_op and its message. */
#pragma once

#include "core/parameters.h"

/* Calls `MOVE(field of fp8d_op, field of the message)` for each of those but the recipe's name. */
#define FP8_WIRE_FIELDS() MOVE(kind, kind) MOVE(options, options) FP8_PARAMETERS(FP8_WIRE_PARAMETER)

#define FP8_WIRE_PARAMETER(NAME, field, TYPE) FP8_WIRE_##TYPE(field)
#define FP8_WIRE_TILE(field) MOVE(field.rows, field##_rows) MOVE(field.cols, field##_cols)
#define FP8_WIRE_TEXT(field)
#define FP8_WIRE_DTYPE(field) MOVE(field, field)
#define FP8_WIRE_FLOAT(field) MOVE(field, field)
#define FP8_WIRE_DOUBLE(field) MOVE(field, field)
#define FP8_WIRE_INT32(field) MOVE(field, field)
#define FP8_WIRE_INT64(field) MOVE(field, field)

/* Copies bits, which also serves two enums of the same numbers. */
#define FP8_COPY_PARAMETER(to, from)                                                               \
  _Static_assert(sizeof(to) == sizeof(from), "the types differ");                                  \
  memcpy(&(to), &(from), sizeof(to));
