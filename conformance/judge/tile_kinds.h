/* The kinds of tile that casts and dequantizes are tried on. */
#pragma once

#include "conformance/judge/maker.h"

enum { JUDGE_PATTERN = 64 };

/* A tile repeats `pattern`, but has its `single` values once each, at random places. So a scale
 * that misses a part of the tile shows. For a dequantize, all of these are codes. */
typedef struct judge_tile {
  /* These are given. */
  fp8d_dtype dtype;
  int number; /* within its kind */
  int length; /* of the pattern, at most JUDGE_PATTERN */

  double pattern[JUDGE_PATTERN];
  double single[2];
  int singles;
  double scale; /* a cast's given one, or a dequantize's scale_inv */
} judge_tile;

typedef struct judge_tile_kind {
  const char *name;
  judge_values values;
  int tiles;       /* how many are needed, if they are large; small ones get four times as many */
  int listed;      /* how many different values must fit, for each code of the format */
  bool sets_range; /* it tries magnitudes, so it means nothing where there is no scale */
  void (*fill)(judge_maker *maker, judge_tile *tile);
} judge_tile_kind;

/* The first is the plainest. The list ends with one that has no name. */
const judge_tile_kind *judge_tile_kinds(const judge_question *question);
