#include "models/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/discover.h"
#include "models/document.h"

/* OUT.partial holds these three. The first is the lock, and shows that the directory is ours. */
static const char fingerprint_name[] = "fp8-resume", model_name[] = "model",
                  receipts_name[] = "receipts";

/* What starts a receipt: enough to notice a shard that was cut or changed since. */
typedef struct stamp {
  int64_t bytes, seconds, nanoseconds;
} stamp;

/* What is no directory, or cannot be read, is not empty. Only a lack of memory is an error. */
static fp8d_status is_empty_directory(const char *path, bool *empty, fp8d_error *error) {
  model_listing listing;
  *empty = false;
  if (model_listing_read(&listing, path, NULL) != FP8D_OK)
    return errno == ENOMEM ? fp8_fail_memory(error) : FP8D_OK;
  *empty = listing.count == 0;
  model_listing_free(&listing);
  return FP8D_OK;
}

/* A new repository on the Hub has its .gitattributes, and may have a model card and a licence. */
static fp8d_status is_fresh_clone(const char *path, bool *fresh, fp8d_error *error) {
  model_listing listing;
  *fresh = model_disk_exists(model_path_of(path, ".git").text);
  if (!*fresh) return FP8D_OK;
  FP8_TRY(model_listing_read(&listing, path, error));
  for (int i = 0; i < listing.count; i++) {
    const char *name = model_listing_name(&listing, i);
    *fresh &= name[0] == '.' || strcmp(name, "README.md") == 0 || strncmp(name, "LICENSE", 7) == 0;
  }
  model_listing_free(&listing);
  return FP8D_OK;
}

static fp8d_status fail_exists(const char *out, fp8d_error *error) {
  if (model_disk_exists(model_path_of(out, ".git").text))
    return fp8_fail(error, FP8D_EXISTS,
                    "%s holds more than a fresh clone does; remove all but its README, licence and "
                    "hidden files",
                    out);
  return fp8_fail(error, FP8D_EXISTS, "%s already exists; remove it or choose another name", out);
}

static fp8d_status locate(model_staging *staging, const char *out, const char *source,
                          fp8d_error *error) {
  if (!*out) return fp8_fail(error, FP8D_INVALID, "the output's name is empty");
  FP8_TRY(model_path_resolve(out, &staging->out, error));
  if (snprintf(staging->root.text, sizeof staging->root.text, "%s.partial", staging->out.text) >=
      PATH_MAX)
    return fp8_fail(error, FP8D_LIMIT, "the output's path is too long");
  staging->model = model_path_of(staging->root.text, model_name);
  if (model_path_lies_in(staging->out.text, source))
    return fp8_fail(error, FP8D_INVALID, "%s is inside the source, which is never written", out);
  if (model_path_lies_in(source, staging->root.text))
    return fp8_fail(error, FP8D_INVALID, "the source is in %s, where the output would be prepared",
                    staging->root.text);

  struct stat self, parent;
  if (lstat(staging->out.text, &self) != 0) return FP8D_OK;
  bool empty;
  FP8_TRY(is_empty_directory(staging->out.text, &empty, error));
  if (!empty) FP8_TRY(is_fresh_clone(staging->out.text, &empty, error));
  if (!empty) return fail_exists(out, error);
  if (stat(model_path_of(staging->out.text, "..").text, &parent) == 0 &&
      parent.st_dev != self.st_dev)
    return fp8_fail(error, FP8D_INVALID, "%s is a mount point; name a new directory inside it",
                    out);
  return FP8D_OK;
}

fp8d_status model_staging_check(const char *out, const char *source, fp8d_error *error) {
  model_staging staging;
  return locate(&staging, out, source, error);
}

static fp8d_status take_lock(model_staging *staging, fp8d_error *error) {
  const char *root = staging->root.text;
  const model_path path = model_path_of(root, fingerprint_name);
  FP8_TRY(model_disk_make_parents(path.text, error));
  bool empty;
  FP8_TRY(is_empty_directory(root, &empty, error));
  struct stat held, named;
  if (lstat(root, &named) != 0 || !S_ISDIR(named.st_mode) ||
      (!empty && !model_disk_exists(path.text)))
    return fp8_fail(error, FP8D_EXISTS, "%s is in the way, and is not from this program", root);
  chmod(root, named.st_mode & 07700); /* until the files have their own permissions */
  staging->lock = open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (staging->lock < 0) return model_disk_fail(error, "write", path.text);
  /* Some network file systems have no locks. A lock on a file that its last holder removed is void.
   */
  if ((flock(staging->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
      fstat(staging->lock, &held) == 0 && stat(path.text, &named) == 0 &&
      held.st_ino == named.st_ino)
    return FP8D_OK;
  close(staging->lock);
  return fp8_fail(error, FP8D_EXISTS, "another run is writing %s", staging->out.text);
}

static fp8d_status clear(const model_staging *staging, fp8d_error *error) {
  FP8_TRY(model_disk_remove_tree(model_path_of(staging->root.text, receipts_name).text, error));
  return model_disk_remove_tree(staging->model.text, error);
}

static fp8d_status adopt(const model_staging *staging, const char *fingerprint, fp8d_error *error) {
  const model_path path = model_path_of(staging->root.text, fingerprint_name);
  char *earlier;
  size_t size;
  FP8_TRY(model_disk_read(path.text, MODEL_DOCUMENT_LIMIT, &earlier, &size, error));
  const bool same = strcmp(earlier, fingerprint) == 0;
  free(earlier);
  if (!same) {
    FP8_TRY(clear(staging, error));
    model_disk_sync_directory(staging->root.text); /* no old receipt may meet the new fingerprint */
    FP8_TRY(model_disk_write(path.text, fingerprint, strlen(fingerprint), error));
  }
  return model_disk_make_parents(model_path_of(staging->model.text, ".").text, error);
}

fp8d_status model_staging_open(model_staging *staging, const char *out, const char *source,
                               const char *fingerprint, fp8d_error *error) {
  FP8_TRY(locate(staging, out, source, error));
  FP8_TRY(take_lock(staging, error));
  staging->source = model_path_of(source, "");
  const fp8d_status status = adopt(staging, fingerprint, error);
  if (status != FP8D_OK) model_staging_suspend(staging);
  return status;
}

static model_path receipt_path(const model_staging *staging, size_t number) {
  char name[64];
  snprintf(name, sizeof name, "%s/%zu", receipts_name, number);
  return model_path_of(staging->root.text, name);
}

static bool stamp_of(const model_staging *staging, const char *name, stamp *result) {
  struct stat about;
  if (stat(model_path_of(staging->model.text, name).text, &about) != 0) return false;
  *result = (stamp){about.st_size, about.st_mtim.tv_sec, about.st_mtim.tv_nsec};
  return true;
}

fp8d_status model_staging_record(const model_staging *staging, size_t number, const char *name,
                                 const void *results, size_t size, fp8d_error *error) {
  const model_path path = receipt_path(staging, number);
  stamp shard;
  if (!stamp_of(staging, name, &shard)) return model_disk_fail(error, "find", name);
  FP8_TRY(model_disk_make_parents(path.text, error));
  char *receipt = malloc(sizeof shard + size);
  if (!receipt) return fp8_fail_memory(error);
  memcpy(mempcpy(receipt, &shard, sizeof shard), results, size);
  const fp8d_status status = model_disk_write(path.text, receipt, sizeof shard + size, error);
  free(receipt);
  return status;
}

bool model_staging_recall(const model_staging *staging, size_t number, const char *name,
                          void *results, size_t size) {
  stamp shard;
  char *receipt;
  size_t found;
  if (!stamp_of(staging, name, &shard) ||
      model_disk_read(receipt_path(staging, number).text, sizeof shard + size, &receipt, &found,
                      NULL) != FP8D_OK)
    return false;
  const bool valid = found == sizeof shard + size && memcmp(receipt, &shard, sizeof shard) == 0;
  if (valid) memcpy(results, receipt + sizeof shard, size);
  free(receipt);
  return valid;
}

/* The clone's own README and licence stay. */
static bool move_entry(const model_staging *staging, const char *name) {
  const model_path to = model_path_of(staging->out.text, name);
  return model_disk_exists(to.text) ||
         rename(model_path_of(staging->model.text, name).text, to.text) == 0;
}

/* The config goes last, so that no loader takes the clone for a model before it is one. */
static fp8d_status move_into_clone(const model_staging *staging, fp8d_error *error) {
  model_listing listing;
  FP8_TRY(model_listing_read(&listing, staging->model.text, error));
  bool moved = true;
  for (int last = 0; last <= 1; last++) {
    for (int i = 0; moved && i < listing.count; i++) {
      const char *name = model_listing_name(&listing, i);
      if ((strcmp(name, MODEL_CONFIG_NAME) == 0) == last) moved = move_entry(staging, name);
    }
  }
  const fp8d_status status = moved ? FP8D_OK : model_disk_fail(error, "write", staging->out.text);
  model_listing_free(&listing);
  model_disk_sync_directory(staging->out.text);
  return status;
}

static fp8d_status put_in_place(const model_staging *staging, fp8d_error *error) {
  bool is_clone;
  FP8_TRY(is_fresh_clone(staging->out.text, &is_clone, error));
  if (is_clone) return move_into_clone(staging, error);
  /* rename replaces an empty directory and nothing else. */
  if (rename(staging->model.text, staging->out.text) == 0) return FP8D_OK;
  return errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR
             ? fail_exists(staging->out.text, error)
             : model_disk_fail(error, "create", staging->out.text);
}

static fp8d_status keep_as_private(const char *path, const char *source, fp8d_error *error) {
  struct stat made, original;
  if (stat(path, &made) != 0 || stat(source, &original) != 0) return FP8D_OK;
  const mode_t denied = made.st_mode & ~original.st_mode & (S_IRWXG | S_IRWXO);
  if (denied) chmod(path, made.st_mode & 07777 & ~denied);
  if (!S_ISDIR(made.st_mode)) return FP8D_OK;
  model_listing listing;
  FP8_TRY(model_listing_read(&listing, path, error));
  fp8d_status status = FP8D_OK;
  for (int i = 0; !status && i < listing.count; i++) {
    const char *name = model_listing_name(&listing, i);
    status =
        keep_as_private(model_path_of(path, name).text, model_path_of(source, name).text, error);
  }
  model_listing_free(&listing);
  return status;
}

fp8d_status model_staging_publish(model_staging *staging, fp8d_error *error) {
  fp8d_status status = keep_as_private(staging->model.text, staging->source.text, error);
  model_disk_sync_tree(staging->model.text);
  if (status == FP8D_OK) status = put_in_place(staging, error);
  if (status != FP8D_OK) {
    model_staging_suspend(staging);
    return status;
  }
  model_staging_discard(staging);
  model_disk_sync_directory(model_path_of(staging->out.text, "..").text);
  return FP8D_OK;
}

bool model_staging_suspend(model_staging *staging) {
  const bool started = model_disk_exists(receipt_path(staging, 0).text);
  if (started)
    close(staging->lock);
  else
    model_staging_discard(staging);
  return started;
}

void model_staging_discard(model_staging *staging) {
  if (clear(staging, NULL) == FP8D_OK)
    unlink(model_path_of(staging->root.text, fingerprint_name).text);
  close(staging->lock);
  rmdir(staging->root.text);
}
