/* Who does the waiting work: a caller that attends its job, or the engine's own threads, which
 * start as they are needed. These need the engine's lock, and some release it for a while. */
#pragma once

#include "engine/internal.h"

/* Makes sure that there is a worker, for a job that no caller attends. */
fp8d_status engine_workers_start(engine_instance *engine, fp8d_error *error);
/* Calls one, if there is work that nobody is doing. */
void engine_workers_call(engine_instance *engine);

/* Does a step of the work that the link's job waits for. Returns false if another thread has it. */
bool engine_workers_stand_in(engine_link *link);
