/* Checks that hold for the back end, the embedded engine and a daemon alike. */
#pragma once

#include "tests/gpu/workload.h"

/* Checks that a call neither passes earlier work on its stream, nor outlasts its deadline there. */
void gpu_assert_waits_for_stream(fp8d_client *client);

/* Checks that a call does not run if it cannot tell that the work on its stream is complete. */
void gpu_assert_needs_stream_to_finish(fp8d_client *client);

/* Fails the `nth` runtime call from now, with one of two errors that do not poison the context. */
void gpu_fail_call(int64_t nth);

/* Fails each call of one run in turn. A run that claims success must be right. `client` may be
 * NULL, to launch without an engine. */
void gpu_fail_each_call(workload *work, workload_home home, fp8_backend *backend,
                        fp8d_client *client);

/* Whether `action` returns true in a child, whose crash is expected and so kept quiet. */
bool gpu_survives(bool (*action)(int), int argument);
