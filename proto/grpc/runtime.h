/* Starting and stopping gRPC. That differs between its versions: runtime_old.c is for those before
 * 1.65, and runtime_new.cpp for the others. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* gRPC logs each failed handshake to standard error. A library must not print, and a stranger must
 * not fill a daemon's log, so that is turned off unless GRPC_VERBOSITY is set. */
void rpc_init(void);

/* Undoes rpc_init, and waits for gRPC's threads to end, so that a child of fork can start it anew.
 * These two must take turns. */
void rpc_shutdown(void);

#ifdef __cplusplus
}
#endif
