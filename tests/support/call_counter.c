// A library to preload into ranks under Open MPI. It counts a rank's calls on the files in
// $COUNTED_FOLDER, its MPI messages, and the bytes of text that it receives. At each synchronization
// between two batches, it appends the three counts since the last one to $COUNTS/RANK.
//
// The watchdog's messages are left out, since they depend on the time.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

static atomic_long file_calls;
static long messages;
static long text_bytes;

static void count_path(const char* path) {
  const char* folder = getenv("COUNTED_FOLDER");
  if (strncmp(path, folder, strlen(folder)) == 0) ++file_calls;
}

static void count_descriptor(int descriptor) {
  char link[64];
  char path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) > 0) count_path(path);
}

#define COUNTED(result, name, parameters, arguments, count) \
  result name parameters {                                  \
    count;                                                  \
    return REAL(name) arguments;                            \
  }

COUNTED(FILE*, fopen, (const char* path, const char* mode), (path, mode), count_path(path))
COUNTED(int, stat, (const char* path, struct stat* out), (path, out), count_path(path))
COUNTED(int, lstat, (const char* path, struct stat* out), (path, out), count_path(path))
COUNTED(char*, realpath, (const char* path, char* out), (path, out), count_path(path))
COUNTED(int, mkdir, (const char* path, mode_t mode), (path, mode), count_path(path))
COUNTED(int, rename, (const char* path, const char* to), (path, to), count_path(path))
COUNTED(int, remove, (const char* path), (path), count_path(path))
COUNTED(int, unlink, (const char* path), (path), count_path(path))
COUNTED(int, unlinkat, (int at, const char* path, int flags), (at, path, flags),
        count_descriptor(at))
COUNTED(int, fsync, (int descriptor), (descriptor), count_descriptor(descriptor))
COUNTED(struct dirent*, readdir, (DIR * folder), (folder), count_descriptor(dirfd(folder)))

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  count_path(path);
  return REAL(open)(path, flags, mode);
}

static void count_messages(long count, long elements, MPI_Datatype type) {
  if (gettid() != getpid()) return;
  messages += count;
  if (type == MPI_CHAR) text_bytes += elements;
}

static int size_of(MPI_Comm ranks) {
  int size = 0;
  PMPI_Comm_size(ranks, &size);
  return size;
}

int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  count_messages(1, 0, type);
  return PMPI_Isend(data, count, type, to, tag, ranks, request);
}

int MPI_Irecv(void* data, int count, MPI_Datatype type, int from, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  count_messages(1, count, type);
  return PMPI_Irecv(data, count, type, from, tag, ranks, request);
}

// A gather brings something from every rank, however the library routes it.
int MPI_Iallgather(const void* data, int count, MPI_Datatype type, void* all, int each,
                   MPI_Datatype all_type, MPI_Comm ranks, MPI_Request* request) {
  count_messages(size_of(ranks), 0, type);
  return PMPI_Iallgather(data, count, type, all, each, all_type, ranks, request);
}

int MPI_Igather(const void* data, int count, MPI_Datatype type, void* all, int each,
                MPI_Datatype all_type, int root, MPI_Comm ranks, MPI_Request* request) {
  count_messages(size_of(ranks), 0, type);
  return PMPI_Igather(data, count, type, all, each, all_type, root, ranks, request);
}

// Only the synchronization sums doubles with it.
int MPI_Iallreduce(const void* data, void* sums, int count, MPI_Datatype type, MPI_Op operation,
                   MPI_Comm ranks, MPI_Request* request) {
  count_messages(1, 0, type);
  if (type == MPI_DOUBLE) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("COUNTS"), getenv("PMIX_RANK"));
    FILE* counts = REAL(fopen)(path, "a");
    fprintf(counts, "%ld %ld %ld\n", atomic_exchange(&file_calls, 0), messages, text_bytes);
    fclose(counts);
    messages = text_bytes = 0;
  }
  return PMPI_Iallreduce(data, sums, count, type, operation, ranks, request);
}
