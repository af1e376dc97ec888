#pragma once

#include "tests/gpu/support.h"

/* Checks that a call neither passes earlier work on its stream, nor outlasts its deadline there. */
void gpu_assert_waits_for_stream(fp8d_client *client);
