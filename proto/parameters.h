/* Moves an operation's kind, options and parameters between fp8d_op and its message. */
#pragma once

#include "core/parameters.h"

/* Calls `MOVE(field of fp8d_op, field of the message)` for each of those but the names. */
#define PROTO_WIRE_FIELDS()                                                                        \
  MOVE(kind, kind) MOVE(options, options) FP8_PARAMETERS(PROTO_WIRE_PARAMETER)

#define PROTO_WIRE_PARAMETER(NAME, field, TYPE, ...) PROTO_WIRE_##TYPE(field)
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name of a member */
#define PROTO_WIRE_TILE(field) MOVE(field.rows, field##_rows) MOVE(field.cols, field##_cols)
#define PROTO_WIRE_TEXT(field)
#define PROTO_WIRE_DTYPE(field) MOVE(field, field)
#define PROTO_WIRE_FLOAT(field) MOVE(field, field)
#define PROTO_WIRE_DOUBLE(field) MOVE(field, field)
#define PROTO_WIRE_INT32(field) MOVE(field, field)
#define PROTO_WIRE_INT64(field) MOVE(field, field)

/* Copies bits, which also serves two enums of the same numbers. */
#define PROTO_COPY_PARAMETER(to, from)                                                             \
  _Static_assert(sizeof(to) == sizeof(from), "the types differ");                                  \
  memcpy(&(to), &(from), sizeof(to));
