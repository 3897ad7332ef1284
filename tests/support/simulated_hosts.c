// A library to preload into ranks, which stands in for their hosts and a network file system.
//
//   RANKS_PER_HOST  Ranks are on hosts of this many, named $HOST_PREFIX and a number.
//   FLOCK           "local": it never sees another process, as with Lustre's localflock.
//                   "none": it fails with ENOSYS.
//   CACHED_MISS     For all ranks but the first, this path is missing until they try to create it,
//                   as on an NFS client that looked too early.
//   STALE_FILE      For all ranks but the first, its first $STALE_TIMES opens end in ESTALE.
//   UNCACHED_FOLDER Its files cannot be mapped with MAP_SHARED, as on a FUSE mount with direct I/O.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

static const char* setting(const char* name, const char* otherwise) {
  return getenv(name) != NULL ? getenv(name) : otherwise;
}

static int rank(void) { return atoi(setting("PMIX_RANK", "0")); }

static int lies_in(const char* path, const char* variable) {
  const char* folder = getenv(variable);
  return folder != NULL && strncmp(path, folder, strlen(folder)) == 0;
}

int uname(struct utsname* system) {
  const int status = REAL(uname)(system);
  snprintf(system->nodename, sizeof system->nodename, "%s%d", setting("HOST_PREFIX", "host"),
           rank() / atoi(setting("RANKS_PER_HOST", "1")));
  return status;
}

int flock(int descriptor, int operation) {
  if (getenv("FLOCK") == NULL) return REAL(flock)(descriptor, operation);
  errno = ENOSYS;
  return strcmp(getenv("FLOCK"), "local") == 0 ? 0 : -1;
}

static int has_asked_server = 0;

int stat(const char* path, struct stat* status) {
  if (rank() == 0 || has_asked_server || !lies_in(path, "CACHED_MISS"))
    return REAL(stat)(path, status);
  errno = ENOENT;
  return -1;
}

int mkdir(const char* path, mode_t mode) {
  if (lies_in(path, "CACHED_MISS")) has_asked_server = 1;
  return REAL(mkdir)(path, mode);
}

int open(const char* path, int flags, ...) {
  static int failures = 0;
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  if (rank() == 0 || !lies_in(path, "STALE_FILE") || failures++ >= atoi(getenv("STALE_TIMES")))
    return REAL(open)(path, flags, mode);
  errno = ESTALE;
  return -1;
}

// dlsym may allocate, and so map.
void* mmap(void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  char link[64];
  char path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if ((flags & MAP_SHARED) != 0 && readlink(link, path, sizeof path - 1) > 0 &&
      lies_in(path, "UNCACHED_FOLDER")) {
    errno = ENODEV;
    return MAP_FAILED;
  }
  return (void*)syscall(SYS_mmap, address, size, protection, flags, descriptor, offset);
}
