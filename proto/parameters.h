/* An operation's plain parameters: the field of fp8d_op, then that of the message. */
#pragma once

#define FP8_PARAMETERS(X)                                                                          \
  X(kind, kind)                                                                                    \
  X(options, options)                                                                              \
  X(tile.rows, tile_rows)                                                                          \
  X(tile.cols, tile_cols)                                                                          \
  X(x_tile.rows, x_tile_rows)                                                                      \
  X(x_tile.cols, x_tile_cols)                                                                      \
  X(format, format)                                                                                \
  X(dtype, dtype)                                                                                  \
  X(backward_format, backward_format)                                                              \
  X(epsilon, epsilon)                                                                              \
  X(maximum, maximum)                                                                              \
  X(factor, factor)                                                                                \
  X(max_norm, max_norm)                                                                            \
  X(lr, lr)                                                                                        \
  X(adam_epsilon, adam_epsilon)                                                                    \
  X(weight_decay, weight_decay)                                                                    \
  X(margin, margin)                                                                                \
  X(beta1, beta1)                                                                                  \
  X(beta2, beta2)                                                                                  \
  X(slot, slot)                                                                                    \
  X(slots, slots)                                                                                  \
  X(backward_slots, backward_slots)                                                                \
  X(history, history)

/* Copies bits, which also serves two enums of the same numbers. */
#define FP8_COPY_PARAMETER(to, from)                                                               \
  _Static_assert(sizeof(to) == sizeof(from), "the types differ");                                  \
  memcpy(&(to), &(from), sizeof(to));
