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

/* The scheme that --format, --scaling, --epsilon, --pow2, --mx-floor and --no-saturate describe.
 * Without --format, its format is unset. */
fp8_scheme cli_scheme(const cli *c);

/* The devices that did some work, as the engine's `status` describes them: "cpu (avx2, 2 threads)",
 * or without names "avx2, 2 threads"; for both, the GPU and then the CPU. The status alone does not
 * tell, since an engine with a GPU leaves most work on host memory to its CPU. */
cli_long_text cli_devices_text(json_t *status, pipeline_devices used, bool with_names);
