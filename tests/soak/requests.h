/* The soak's mix of requests. Each one checks its own result. */
#pragma once

#include "core/error.h"

typedef struct soak_client {
  fp8d_client *client;
  uint64_t seed;
  char name[32];   /* of its resident tensor */
  char *memory[2]; /* private, and from fp8d_alloc */
} soak_client;

/* Each client needs a seed of its own. It must be closed even if this fails. */
fp8d_status soak_open(soak_client *self, const char *address, uint64_t seed, fp8d_error *error);
/* Runs one request. A wrong result is FP8D_INTERNAL. */
fp8d_status soak_request(soak_client *self, fp8d_error *error);
void soak_close(soak_client *self);

/* Frees the resident tensor that a killed client with that seed may have left to its tenant. */
fp8d_status soak_clean_up(fp8d_client *client, uint64_t seed, fp8d_error *error);
