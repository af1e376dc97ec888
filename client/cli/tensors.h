/* What the commands on tensor files share. */
#pragma once

#include "client/cli/print.h"
#include "client/pipeline/pipeline.h"

/* Connects, and opens a pipeline that keeps --timeout and moves the progress bar. */
fp8d_status cli_open_pipeline(cli *c, fp8_pipeline **pipeline);

/* Runs jobs through a pipeline of their own, with a progress bar. */
fp8d_status cli_run_jobs(cli *c, fp8_file_job *jobs, size_t count);

/* Whether any job met Inf or NaN. */
bool cli_met_nonfinite(const fp8_file_job *jobs, size_t count);

/* "cpu (avx2, 2 threads)", from the engine's status. */
fp8d_status cli_device(cli *c, cli_long_text *device);

/* The error figures as a JSON object: relative_rms, snr_db, max_error, clipped, flushed and
 * nonfinite. */
json_t *cli_json_stats(const fp8d_stats *stats);

/* Pairs tensors by name, compares them and prints what `fp8 compare` prints. */
fp8d_status cli_compare_sources(cli *c, const fp8_source *a, size_t a_count, const fp8_source *b,
                                size_t b_count);

/* `fp8 dequantize` and `fp8 compare` where an input is a model: a directory, or a file in one of
 * ComfyUI's layouts. In models.c. */
bool cli_is_model(const cli *c, const char *path);
fp8d_status cli_dequantize_model(cli *c);
fp8d_status cli_compare_models(cli *c);
