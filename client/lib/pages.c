#include "client/lib/pages.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "proto/mapping.h"

char *client_pages_map(size_t size) {
  /* Only what is aligned for a huge page can become one. */
  const size_t slack = size >= PROTO_HUGE_PAGE ? PROTO_HUGE_PAGE : 0;
  char *room = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return NULL;
  if (!slack) return room;
  const size_t before = -(uintptr_t)room % PROTO_HUGE_PAGE;
  if (before) munmap(room, before);
  munmap(room + before + size, slack - before);
  madvise(room + before, size, MADV_HUGEPAGE);
  return room + before;
}

void client_pages_unmap(const client_pages *pages) {
  if (pages->is_shared) madvise(pages->data, pages->size, MADV_REMOVE);
  munmap(pages->data, pages->size);
}

char *client_pages_copy(const client_pages *pages) {
  char *copy = client_pages_map(pages->size);
  return copy ? memcpy(copy, pages->data, pages->size) : NULL;
}

bool client_pages_replace(client_pages *pages, char *copy) {
  if (!copy) return false;
  const size_t size = pages->size;
  if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages->data) == MAP_FAILED) {
    munmap(copy, size);
    return false;
  }
  pages->is_shared = false;
  return true;
}
