/* Shows server/grpc/peers.h each connection that the process's one gRPC server accepts. */
#pragma once

/* Names a port as the server's, before the server starts. */
void server_accept_on_port(int port);
void server_accept_close(void);
