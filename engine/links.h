/* Where a link's current job waits, and its end. All but the last need the engine's lock. */
#pragma once

#include "engine/internal.h"

/* Puts it in a lane, or aside if it needs planning that is not quick. */
void engine_link_enqueue(engine_link *link);
void engine_link_to_lane(engine_link *link, engine_lane *lane);
void engine_link_to_aside(engine_link *link);

/* Reports the job, and goes on to the link's next. It takes the lock, and may destroy the link. */
void engine_link_complete(engine_link *link);

/* engine_link_close, for a caller that has the lock. */
void engine_link_retire(engine_link *link);
