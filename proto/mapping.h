/* Mapping a region's part of a memfd, as both ends of the local socket do. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { PROTO_HUGE_PAGE = 2 << 20 };

/* For reading and writing, at an address that lets the file's huge pages stay whole. Returns NULL
 * with errno set. munmap undoes it. */
char *proto_map_memfd(int fd, uint64_t offset, size_t size);
