/* gRPC brings some fifty libraries, so its transport is a module that loads on first use. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/grpc_module.h"

/* The folder of libfp8d.so, or of the program that holds this code. */
static bool own_folder(char folder[PATH_MAX]) {
  static const char anchor = 0;
  Dl_info info;
  struct link_map *map = NULL;
  if (!dladdr1(&anchor, &info, (void **)&map, RTLD_DL_LINKMAP)) return false;
  if (!realpath(*map->l_name ? map->l_name : "/proc/self/exe", folder)) return false;
  *strrchr(folder, '/') = '\0';
  return true;
}

static fp8d_status load(void **module, fp8d_error *error) {
  static const char *const PLACES[] = {".", "../lib", CLIENT_LIBDIR_FROM_BINDIR};
  char folder[PATH_MAX];
  if (!own_folder(folder))
    return fp8_fail(error, FP8D_UNSUPPORTED, "cannot tell where libfp8d lies, to load %s",
                    CLIENT_GRPC_MODULE);
  for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", folder, PLACES[i], CLIENT_GRPC_MODULE);
    if (access(path, F_OK) != 0) continue;
    /* gRPC's threads and exit handlers outlive any client, so it is never unloaded. */
    *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (*module) return FP8D_OK;
    return fp8_fail(error, FP8D_UNSUPPORTED, "cannot load the gRPC module: %s", dlerror());
  }
  return fp8_fail(error, FP8D_UNSUPPORTED, "gRPC addresses need %s, which is not in %s or ../lib",
                  CLIENT_GRPC_MODULE, folder);
}

fp8d_status client_grpc_open(const char *target, const fp8d_connect_options *options,
                             client_transport **transport, fp8d_error *error) {
  void *handle = NULL;
  FP8_TRY(load(&handle, error));
  const client_grpc_module *module = dlsym(handle, "client_grpc_entry");
  dlclose(handle);
  if (!module || strcmp(module->version, FP8D_VERSION) != 0)
    return fp8_fail(error, FP8D_UNSUPPORTED, "%s is not that of fp8d %s; install them together",
                    CLIENT_GRPC_MODULE, FP8D_VERSION);
  return module->open(target, options, transport, error);
}
