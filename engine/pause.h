/* FP8D_OP_PAUSE and FP8D_OP_RESUME. While a link pauses its tenant, no batch that may change the
 * state is planned. Those that were planned before hold their storage, so reads come after them.
 * All of this needs the engine's lock, and engine_workers_call after it. */
#pragma once

#include "engine/internal.h"

/* Whether the link's job has to wait. One that changes state ends its own link's pause. */
bool engine_pause_holds_up(engine_link *link);

/* Does the link's job, if it is one of the two operations. */
void engine_pause_run(engine_link *link);

/* Harmless if the link has none. */
void engine_pause_end(engine_link *link);
void engine_pauses_end_idle(engine_instance *engine);
