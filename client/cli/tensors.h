/* What the commands on tensor files share. */
#pragma once

#include "client/cli/print.h"
#include "files/pipeline/pipeline.h"

/* Connects, and opens a pipeline that keeps --timeout and moves the progress bar. */
fp8d_status cli_open_pipeline(cli *c, pipeline_runner **pipeline);

/* Runs jobs through a pipeline of their own, with a progress bar. */
fp8d_status cli_run_jobs(cli *c, pipeline_job *jobs, size_t count);

/* Both refuse a name that promises what would not be written. */
fp8d_status cli_check_output_name(cli *c, const char *path);
fp8d_status cli_new_writer(cli *c, const char *path, file_writer **writer);

/* "cpu (avx2, 2 threads)", from the engine's status. */
fp8d_status cli_device(cli *c, cli_long_text *device);

/* The error figures as a JSON object: relative_rms, snr_db, max_error, clipped, flushed and
 * nonfinite. */
json_t *cli_json_stats(const fp8d_stats *stats);
