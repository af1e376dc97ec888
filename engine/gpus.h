/* The engine's GPUs: opening them, and finding the one that a batch needs. */
#pragma once

#include "engine/internal.h"

/* Gives a back end its lanes. The engine then closes it, also if this fails. */
fp8d_status engine_add_backend(engine_instance *engine, fp8_backend *backend, fp8d_error *error);

/* Opens the GPU that `options.device` asks for, unless that is left until one is needed. */
fp8d_status engine_open_first_gpu(engine_instance *engine, fp8d_error *error);
