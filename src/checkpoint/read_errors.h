// Tells damage from I/O errors. A file is damaged only if it is missing or has the wrong contents.
#pragma once

#include <functional>
#include <string>

#include "base/error.h"
#include "base/read_retries.h"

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

/// Like retry_reading(). Other errors, except a denied permission, become a DamageError that ends
/// with `advice`.
void read_stored(const std::function<void()>& read, const std::string& advice);

}  // namespace megalith
