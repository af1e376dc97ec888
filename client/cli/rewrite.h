/* The course of a command that makes a file OUT from a file IN. */
#pragma once

#include "client/cli/input.h"
#include "client/cli/nonfinite.h"
#include "models/file_rewrite.h"

typedef struct cli_rewrite {
  cli *c;
  model_file_rewrite file;
  pipeline_runner *pipeline;
  json_t *status; /* the engine's, which describes its devices */
  cli_nonfinite nonfinite;
  double seconds;
} cli_rewrite;

typedef struct cli_rewrite_steps {
  fp8d_status (*plan)(cli_rewrite *r); /* calls one of the planners of `file` */
  /* Once OUT is in place: the report, in one of its forms. */
  void (*print)(const cli_rewrite *r);
  void (*add_json)(const cli_rewrite *r, json_t *report);
} cli_rewrite_steps;

fp8d_status cli_rewrite_file(cli *c, const cli_rewrite_steps *steps);

/* Prints "VERB 3 tensors HOW, copied 1", then the output, size, speed and device. */
void cli_print_rewrite(const cli_rewrite *r, const char *verb, const char *how);
