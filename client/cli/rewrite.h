/* The course of a command that makes a file OUT from a file IN. */
#pragma once

#include "client/cli/nonfinite.h"
#include "client/cli/sources.h"

typedef struct cli_rewrite {
  cli *c;
  cli_input in;
  file_writer *writer;
  json_t *metadata;   /* for OUT: that of IN, without the keys about its quantization */
  pipeline_job *jobs; /* one per source; a copy of its data until `plan` changes it */
  size_t changed;     /* the jobs that are not copies */
  int64_t input_bytes;
  cli_nonfinite nonfinite;
  double seconds;
  cli_long_text device;
} cli_rewrite;

typedef struct cli_rewrite_steps {
  /* Sets the jobs, and adds their outputs. Those of copies are added afterwards. */
  fp8d_status (*plan)(cli_rewrite *r);
  /* Once OUT is in place: the report, in one of its forms. */
  void (*print)(const cli_rewrite *r);
  void (*add_json)(const cli_rewrite *r, json_t *report);
} cli_rewrite_steps;

fp8d_status cli_rewrite_file(cli *c, const cli_rewrite_steps *steps);

/* Prints "VERB 3 tensors HOW, copied 1", then the output, size, speed and device. */
void cli_print_rewrite(const cli_rewrite *r, const char *verb, const char *how);
