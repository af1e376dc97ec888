/* A client of the test's daemon that can send whatever it likes. */
#pragma once

#include "client/lib/local/link.h"

/* A greeted link, which lasts until raw_close. */
client_local_link *raw_connect(void);
void raw_close(client_local_link *link);

/* Returns false once the daemon has closed the connection. */
bool raw_write(client_local_link *link, const void *bytes, size_t size);
/* The status of the next result, with an error in test_error. */
fp8d_status raw_read(client_local_link *link);
/* Waits until the daemon has closed the connection. */
void raw_await_close(client_local_link *link);

/* These send and wait. `*data` takes the inline output, until the link's next use. */
fp8d_status raw_run(client_local_link *link, Fp8d__V1__Batch *batch, ProtobufCBinaryData *data);
fp8d_status raw_add_region(client_local_link *link, int fd, uint64_t offset, uint64_t size,
                           uint32_t *number);
fp8d_status raw_release_region(client_local_link *link, uint32_t number);

int raw_memfd(size_t size, int seals);

/* A copy of `size` bytes from the start of the batch's memory to the bytes after them. The message
 * is static, with the lists x and out. */
Fp8d__V1__Batch *raw_copy(int64_t size);
/* A batch as a frame, which lasts until the link's next use. */
size_t raw_frame(client_local_link *link, Fp8d__V1__Batch *batch, uint8_t **frame);
