/* A case is one call of the implementation: its inputs, and then its answer. */
#pragma once

#include "conformance/judge/question.h"
#include "core/arena.h"

typedef struct judge_tensor {
  const char *name;
  fp8d_tensor tensor; /* on the host */
  fp8d_tile tile;     /* the part of the case's matrix that one element belongs to */
  bool is_optional;   /* an answer may leave it out */
  bool is_absent;     /* and has */
} judge_tensor;

/* How a case serves the search for causes. */
typedef enum judge_role {
  JUDGE_REGULAR, /* the search tries each guess on these */
  JUDGE_WIDE,    /* too many different values for that, so they only confirm the result */
  JUDGE_RAGGED,  /* plain values in a shape that ends within a tile or a vector */
  JUDGE_LARGE    /* the bands of a matrix of over 2^31 elements that are not zero */
} judge_role;

/* A large case stands for a matrix in which its three equal bands of rows start at the elements 0,
 * 2^30 and 2^31. */
enum { JUDGE_BANDS = 3, JUDGE_LARGE_COLS = 8192, JUDGE_BAND_PITCH = (1 << 30) / JUDGE_LARGE_COLS };

typedef enum judge_outcome {
  JUDGE_UNASKED,
  JUDGE_ANSWERED,
  JUDGE_SKIPPED, /* it lies outside the implementation's limits */
  JUDGE_FAILED   /* the implementation gave an error, or no usable answer */
} judge_outcome;

enum { JUDGE_MOST_INPUTS = 4, JUDGE_MOST_OUTPUTS = 3, JUDGE_LONGEST_HISTORY = 1024 };

/* A norm's tensors are the rows of its matrix, less any whole blocks of zeros that end a row, but
 * for its first. So a list can have several sizes, and files need no more than the matrix. */
enum { JUDGE_LONGEST_LIST = 200, JUDGE_NORM_BLOCK = 512 };

/* One element, for all of its tile that have the same input and the same answer. */
typedef struct judge_witness {
  int32_t index, count;
} judge_witness;

typedef struct judge_case {
  /* These five say which case it is. */
  char name[48];
  judge_role role;
  fp8d_dtype dtype; /* of the floats: the input's, or a dequantize's result */
  int64_t rows,
      cols;     /* for a norm, the tensors and their length; for an update, history and slots */
  int64_t step; /* of Adam, from 1 */

  judge_values values;
  bool is_plain; /* its values are as they come in a model, and aim at no edge */
  judge_tensor inputs[JUDGE_MOST_INPUTS], outputs[JUDGE_MOST_OUTPUTS];
  int input_count, output_count;

  judge_outcome outcome;
  char reason[256]; /* if it is skipped or has failed */

  /* Of an answered case with tiles: those of tile t end at witnesses[tile_ends[t]]. */
  judge_witness *witnesses;
  int32_t *tile_ends;

  struct judge_case *next;
} judge_case;

/* Adam's hyperparameters, which are large enough that each of them shows. There are two sets, so
 * that one which is fixed in the code shows too. */
static inline ref_adam_step judge_adam_step(const judge_case *c) {
  if (c->step % 7 == 0) return (ref_adam_step){0.03, 0.8, 0.95, 1e-4, 0.25, c->step};
  return (ref_adam_step){0.01, 0.9, 0.999, 1e-6, 0.1, c->step};
}

/* Gives a case the zeroed tensors that its operation and shape call for. */
fp8d_status judge_case_allocate(judge_case *c, const judge_question *question, fp8_arena *arena,
                                fp8d_error *error);

/* Skips a case that lies outside the question's limits, and returns whether it did. */
bool judge_case_skip_if_outside(judge_case *c, const judge_question *question);

/* A new, unasked case of the inputs in a rectangle that starts where a tile does. */
fp8d_status judge_case_crop(const judge_case *c, const judge_question *question, fp8_range rows,
                            fp8_range cols, fp8_arena *arena, judge_case *part, fp8d_error *error);

/* Sets the witnesses. With `every`, each element is its own. */
fp8d_status judge_case_index(judge_case *c, const judge_question *question, bool every,
                             fp8_arena *arena, fp8d_error *error);

/* Of the tensor that a row of a norm's case stands for. */
int64_t judge_case_length(const judge_case *c, int64_t row);

/* An element's bits, and the number that they stand for. */
uint32_t judge_bits_at(const judge_tensor *from, int64_t index);
void judge_set_bits(const judge_tensor *to, int64_t index, uint32_t bits);
float judge_value_at(const judge_tensor *from, int64_t index);

static inline fp8_grid judge_grid_of(const judge_case *c, fp8d_tile tile) {
  return fp8_grid_of(&(fp8d_tensor){.rank = 2, .shape = {c->rows, c->cols}}, tile);
}
