#include "proto/mapping.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

char *proto_map_memfd(int fd, uint64_t offset, size_t size) {
  const size_t page = (size_t)getpagesize();
  const size_t span = (size + page - 1) / page * page;
  char *room = mmap(NULL, span + PROTO_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return NULL;
  const size_t before = (offset - (uintptr_t)room) % PROTO_HUGE_PAGE;
  char *data =
      mmap(room + before, span, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset);
  if (data == MAP_FAILED) {
    const int cause = errno;
    munmap(room, span + PROTO_HUGE_PAGE);
    errno = cause;
    return NULL;
  }
  if (before) munmap(room, before);
  munmap(data + span, PROTO_HUGE_PAGE - before);
  return data;
}
