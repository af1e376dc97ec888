/* The pages of one buffer: a mapping of its own, which a local daemon may have too. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct client_pages {
  char *data;
  size_t size; /* whole pages */
  atomic_bool is_shared;
} client_pages;

/* Private zeros, which come as huge pages where the system has them. NULL if memory runs out. */
char *client_pages_map(size_t size);

/* Gives the memory back to the system, even if a daemon has not yet let go of it. */
void client_pages_unmap(const client_pages *pages);

/* A private copy for client_pages_replace, or NULL. */
char *client_pages_copy(const client_pages *pages);

/* Moves the copy to the pages' address, where no other process can change it any more. Without a
 * copy, or if that fails, it returns false and changes nothing. */
bool client_pages_replace(client_pages *pages, char *copy);
