#include "server/socket_file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/address.h"
#include "server/io_error.h"

static fp8d_status fail_in_use(const server_socket_file *file, const char *by, fp8d_error *error) {
  return fp8_fail(error, FP8D_EXISTS, "%s is in use by %s: stop it, or choose another --socket",
                  file->address.sun_path, by);
}

/* The folder may lie in /tmp, where anybody could have made it first. */
static fp8d_status prepare_default_folder(struct sockaddr_un address, fp8d_error *error) {
  const char *folder = dirname(address.sun_path);
  struct stat info;
  if ((mkdir(folder, 0700) != 0 && errno != EEXIST) || lstat(folder, &info) != 0)
    return server_fail_on(folder, error);
  if (info.st_uid == geteuid() && (S_ISLNK(info.st_mode) || !(info.st_mode & S_IWOTH)))
    return FP8D_OK;
  return fp8_fail(error, FP8D_DENIED, "%s is not this user's alone: choose a --socket", folder);
}

static fp8d_status take_lock(server_socket_file *file, fp8d_error *error) {
  snprintf(file->lock_path, sizeof file->lock_path, "%s.lock", file->address.sun_path);
  for (;;) {
    const int lock = open(file->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (lock < 0) return server_fail_on(file->lock_path, error);
    if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
      const fp8d_status status = errno == EWOULDBLOCK ? fail_in_use(file, "another fp8d", error)
                                                      : server_fail_on(file->lock_path, error);
      close(lock);
      return status;
    }
    /* A daemon that was just leaving may have removed the file that is now locked. */
    struct stat info;
    if (fstat(lock, &info) != 0 || info.st_nlink > 0) {
      file->lock = lock;
      return FP8D_OK;
    }
    close(lock);
  }
}

static int new_socket(void) {
  return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Only a socket on which nothing listens is removed. */
static fp8d_status remove_stale(const server_socket_file *file, fp8d_error *error) {
  const char *path = file->address.sun_path;
  struct stat info;
  if (lstat(path, &info) != 0) return FP8D_OK;
  if (!S_ISSOCK(info.st_mode))
    return fp8_fail(error, FP8D_EXISTS, "%s exists and is not a socket", path);
  const int probe = new_socket();
  if (probe < 0) return server_fail_on(path, error);
  const bool stale =
      connect(probe, (const struct sockaddr *)&file->address, sizeof file->address) != 0 &&
      errno == ECONNREFUSED;
  close(probe);
  if (!stale) return fail_in_use(file, "another program", error);
  return unlink(path) == 0 ? FP8D_OK : server_fail_on(path, error);
}

static fp8d_status find_group(const char *name, gid_t *id, fp8d_error *error) {
  const struct group *group = getgrnam(name);
  char *end;
  const unsigned long number = strtoul(name, &end, 10);
  if (!group && (!isdigit((unsigned char)*name) || *end || number >= (gid_t)-1))
    return fp8_fail(error, FP8D_NOT_FOUND, "--socket-group: there is no group '%s'", name);
  *id = group ? group->gr_gid : (gid_t)number;
  return FP8D_OK;
}

/* Nobody can connect before `listen`, so the mode has no gap. */
static fp8d_status bind_socket(server_socket_file *file, const char *group, fp8d_error *error) {
  const char *path = file->address.sun_path;
  gid_t group_id = (gid_t)-1;
  if (group) FP8_TRY(find_group(group, &group_id, error));
  FP8_TRY(remove_stale(file, error));
  const int fd = new_socket();
  if (fd < 0) return server_fail_on(path, error);
  if (bind(fd, (const struct sockaddr *)&file->address, sizeof file->address) != 0) {
    const fp8d_status status = server_fail_on(path, error);
    close(fd);
    return status;
  }
  file->fd = fd;
  if (group && lchown(path, (uid_t)-1, group_id) != 0)
    return fp8_fail(error, FP8D_DENIED, "cannot give %s to group %s: %s", path, group,
                    strerror(errno));
  if (chmod(path, group ? 0660 : 0600) != 0 || listen(fd, SOMAXCONN) != 0)
    return server_fail_on(path, error);
  return FP8D_OK;
}

fp8d_status server_socket_file_open(server_socket_file *file, const char *path, const char *group,
                                    fp8d_error *error) {
  *file = (server_socket_file){.lock = -1, .fd = -1};
  FP8_TRY(proto_socket_address(path, &file->address, error));
  if (!path) FP8_TRY(prepare_default_folder(file->address, error));
  FP8_TRY(take_lock(file, error));
  const fp8d_status status = bind_socket(file, group, error);
  if (status != FP8D_OK) server_socket_file_close(file);
  return status;
}

void server_socket_file_withdraw(server_socket_file *file) {
  if (file->fd < 0) return;
  unlink(file->address.sun_path);
  close(file->fd);
  file->fd = -1;
}

void server_socket_file_close(server_socket_file *file) {
  server_socket_file_withdraw(file);
  unlink(file->lock_path);
  close(file->lock);
}
