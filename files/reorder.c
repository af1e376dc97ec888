/* Column-major to row-major, from file to file. It goes box by box, with boxes that are long in
 * both orders, so memory is bounded and every byte is read and written once. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files/formats.h"
#include "files/io.h"

enum { RUN = 1024, LEAST_BOX = 1 << 18, IN_MEMORY_BYTES = 32 << 20 };

typedef int64_t axes[FILE_MAX_RANK];

typedef struct reordering {
  int from, to;
  const file_entry *entry;
  int rank;
  int64_t width;       /* of an element */
  axes shape, extent;  /* the extent of a box that no edge cuts */
  axes corner, size;   /* of the present box */
  char *columns, *run; /* the box, column-major; one run of it, row-major */
} reordering;

/* Axis number `i`, counted from the one that varies fastest. */
static int axis_at(const reordering *r, bool row_major, int i) {
  return row_major ? r->rank - 1 - i : i;
}

/* Steps `index` through `size` on the axes from number `first` on. False after the last. */
static bool advance(const reordering *r, bool row_major, int first, const axes size, axes index) {
  for (int i = first; i < r->rank; i++) {
    const int axis = axis_at(r, row_major, i);
    if (++index[axis] < size[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

/* The byte in the file of the box's element `index`. */
static int64_t file_offset(const reordering *r, bool row_major, const axes index) {
  int64_t position = 0;
  for (int i = r->rank - 1; i >= 0; i--) {
    const int axis = axis_at(r, row_major, i);
    position = position * r->shape[axis] + r->corner[axis] + index[axis];
  }
  return position * r->width;
}

/* How many axes one contiguous run of the box spans, and its length. */
static int find_run(const reordering *r, bool row_major, int64_t *elements) {
  *elements = 1;
  for (int i = 0; i < r->rank; i++) {
    const int axis = axis_at(r, row_major, i);
    *elements *= r->size[axis];
    if (r->size[axis] < r->shape[axis]) return i + 1;
  }
  return r->rank;
}

static fp8d_status read_box(const reordering *r, fp8d_error *error) {
  int64_t elements;
  const int spanned = find_run(r, false, &elements);
  axes index = {0};
  char *to = r->columns;
  do {
    FP8_TRY(file_read_at(r->from, r->entry->offset + file_offset(r, false, index), to,
                         elements * r->width, error));
    to += elements * r->width;
  } while (advance(r, false, spanned, r->size, index));
  return FP8D_OK;
}

/* Collects the elements along the last axis from `index` on. */
static char *gather_line(const reordering *r, const axes index, char *to) {
  const int last = r->rank - 1;
  const char *from = r->columns;
  int64_t stride = r->width;
  for (int axis = 0; axis < last; axis++) {
    from += index[axis] * stride;
    stride *= r->size[axis];
  }
  for (int64_t i = 0; i < r->size[last]; i++) to = mempcpy(to, from + i * stride, (size_t)r->width);
  return to;
}

static fp8d_status write_box(const reordering *r, fp8d_error *error) {
  int64_t elements;
  find_run(r, true, &elements);
  axes index = {0};
  for (bool more = true; more;) {
    const int64_t offset = file_offset(r, true, index);
    for (char *to = r->run; to < r->run + elements * r->width;) {
      to = gather_line(r, index, to);
      more = advance(r, true, 1, r->size, index);
    }
    if (!file_write_at(r->to, offset, r->run, elements * r->width))
      return fp8_fail(error, FP8D_IO, "cannot write its row-major copy (TMPDIR says where): %s",
                      strerror(errno));
  }
  return FP8D_OK;
}

/* Makes runs of `run` elements in both orders, and returns the box's volume. */
static int64_t choose_extent(reordering *r, int64_t run) {
  for (int row_major = 0; row_major < 2; row_major++) {
    int64_t elements = 1;
    for (int i = 0; i < r->rank; i++) {
      const int axis = axis_at(r, row_major, i);
      const int64_t wanted = fp8_min(r->shape[axis], fp8_ceil_div(run, elements));
      r->extent[axis] = fp8_max(r->extent[axis], wanted);
      elements *= wanted;
    }
  }
  int64_t volume = 1;
  for (int axis = 0; axis < r->rank; axis++) volume *= r->extent[axis];
  return volume;
}

static fp8d_status copy_boxes(reordering *r, fp8d_error *error) {
  axes boxes = {0};
  axes box = {0};
  for (int axis = 0; axis < r->rank; axis++)
    boxes[axis] = fp8_ceil_div(r->shape[axis], r->extent[axis]);
  do {
    for (int axis = 0; axis < r->rank; axis++) {
      r->corner[axis] = box[axis] * r->extent[axis];
      r->size[axis] = fp8_min(r->extent[axis], r->shape[axis] - r->corner[axis]);
    }
    FP8_TRY(read_box(r, error));
    FP8_TRY(write_box(r, error));
  } while (advance(r, false, 0, boxes, box));
  return FP8D_OK;
}

static fp8d_status open_scratch(int64_t bytes, int *fd, fp8d_error *error) {
  const char *directory = getenv("TMPDIR");
  if (!directory || !*directory) directory = "/var/tmp"; /* /tmp is often memory */
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/fp8-XXXXXX", directory);
  *fd = bytes <= IN_MEMORY_BYTES ? memfd_create("npy", MFD_CLOEXEC) : -1;
  if (*fd >= 0) return FP8D_OK;
  *fd = mkostemp(path, O_CLOEXEC);
  if (*fd < 0)
    return fp8_fail(error, FP8D_IO, "cannot create its row-major copy in %s (set TMPDIR): %s",
                    directory, strerror(errno));
  unlink(path);
  return FP8D_OK;
}

fp8d_status file_reorder_columns(int fd, const file_entry *entry, int *reordered,
                                 fp8d_error *error) {
  reordering r = {.from = fd, .entry = entry, .width = entry->type->bits / 8};
  for (int axis = 0; axis < entry->rank; axis++)
    if (entry->shape[axis] > 1) r.shape[r.rank++] = entry->shape[axis];
  int64_t volume = choose_extent(&r, RUN);
  for (int64_t run = 2 * RUN; volume < fp8_min(entry->elements, LEAST_BOX); run *= 2)
    volume = choose_extent(&r, run);
  FP8_TRY(open_scratch(entry->bytes, &r.to, error));
  r.columns = malloc((size_t)(volume * r.width));
  r.run = malloc((size_t)(volume * r.width));
  const fp8d_status status = r.columns && r.run ? copy_boxes(&r, error) : fp8_fail_memory(error);
  free(r.columns);
  free(r.run);
  if (status != FP8D_OK) close(r.to);
  *reordered = r.to;
  return status;
}
