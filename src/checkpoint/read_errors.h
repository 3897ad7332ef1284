// Tells damage from I/O errors. A file is damaged only if it is missing or has the wrong contents.
// An I/O error says nothing about the file, and is often transient.
#pragma once

#include <functional>
#include <string>

#include "base/error.h"

namespace megalith {

/// Thrown for a file that is missing or has changed since it was written.
class DamageError : public InputError {
 public:
  DamageError(const std::string& problem, const std::string& advice)
      : InputError(problem + "; " + advice), problem_length_(problem.size()) {}

  std::string problem() const { return {what(), problem_length_}; }

 private:
  size_t problem_length_;
};

/// Whether this errno, such as EIO or ESTALE, is the file system's failure and not the path's.
bool is_io_error(int number);

/// Runs `read`, which must leave errno set when it throws, as base/files.h does. I/O errors are
/// retried for a few seconds, and then reported with this host's name.
void retry_reading(const std::function<void()>& read);

/// Like retry_reading(). Other errors, except a denied permission, become a DamageError that ends
/// with `advice`.
void read_stored(const std::function<void()>& read, const std::string& advice);

}  // namespace megalith
