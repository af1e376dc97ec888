/* Rounds. A free lane takes whatever is waiting, with no timer, gives each tenant an equal share
 * of the round, and merges like steps of all links into one launch. */
#pragma once

#include "engine/internal.h"

/* Runs one round, or waits a moment if no link can move. It needs the engine's lock, and releases
 * it meanwhile. `leave_rest` is called whenever work has come up that this thread will not do
 * soon. */
void engine_lane_drive(engine_lane *lane, void (*leave_rest)(engine_instance *engine));

/* Fails all later work on GPUs with `error`, and tells the owner. Without the lock. */
void engine_note_fault(engine_instance *engine, const fp8d_error *error);
