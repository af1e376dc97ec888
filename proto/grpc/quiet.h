/* gRPC logs each failed handshake to standard error. A library must not print, and a stranger must
 * not fill a daemon's log. How the log is turned off depends on gRPC's version. */
#pragma once

#ifdef __cplusplus
extern "C"
#endif
    void
    rpc_silence_log(void);
