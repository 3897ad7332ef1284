// Why a stored file could not be read. Only a file that is missing or has the wrong contents is
// damaged; an error of the file system says nothing about the file, and often passes.
#pragma once

#include <functional>
#include <string>

#include "base/error.h"

namespace megalith {

/// The refusal of a file that is missing, or is no longer as it was written.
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

/// Runs `read`, which must leave errno as it is when it refuses, as those of base/files.h do. After
/// an I/O error it tries again for a few seconds, and then fails in the name of this host.
void retry_reading(const std::function<void()>& read);

/// The same, and any other refusal but that of a permission is a DamageError with `advice`.
void read_stored(const std::function<void()>& read, const std::string& advice);

}  // namespace megalith
