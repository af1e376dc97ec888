/* Ordered jobs: those that are queued on their caller's stream, and end as soon as they are.
 *
 * What such a job uses of the engine's outlives it: resident state, or a kept plan's temporaries.
 * So it leaves a *fence* there, an event behind its last kernel. The next ordered job makes its
 * stream wait for that, and any other job waits for it in its lane. */
#pragma once

#include "engine/internal.h"

/* The fence that the link's planned job must pass, or NULL. */
cuda_event *engine_ordered_fence(engine_link *link);

/* Queues all of a planned job whose claim is ready. A failure is in the job. Without the lock. */
void engine_ordered_run(engine_link *link);
