// A library to preload, which stands in for a failing file system: the first $FAILING_TIMES reads
// of the file $FAILING_FILE end in EIO.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int fails(int descriptor) {
  static int failures = 0;
  struct stat opened;
  struct stat named;
  if (failures >= atoi(getenv("FAILING_TIMES")) || fstat(descriptor, &opened) != 0 ||
      stat(getenv("FAILING_FILE"), &named) != 0 || opened.st_dev != named.st_dev ||
      opened.st_ino != named.st_ino) {
    return 0;
  }
  ++failures;
  fputs("made a read fail\n", stderr);
  errno = EIO;
  return 1;
}

FILE* fopen(const char* path, const char* mode) {
  FILE* (*real)(const char*, const char*) = dlsym(RTLD_NEXT, "fopen");
  FILE* file = real(path, mode);
  if (file == NULL || !fails(fileno(file))) return file;
  fclose(file);
  errno = EIO;
  return NULL;
}

ssize_t read(int descriptor, void* to, size_t bytes) {
  ssize_t (*real)(int, void*, size_t) = dlsym(RTLD_NEXT, "read");
  return fails(descriptor) ? -1 : real(descriptor, to, bytes);
}
