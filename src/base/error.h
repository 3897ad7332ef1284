// Error reporting. A message states the rule, the offending values and how to fix them.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <utility>

namespace megalith {

/// A failure that is not the fault of the input: exit status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad flag, file or value: exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Prints a message to standard error. It never throws.
template <class... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  std::fprintf(stderr, "%s\n", fmt::format(format, std::forward<Args>(args)...).c_str());
}

/// An internal assertion, which is checked in release builds too.
inline void expect(bool holds, const char* rule) {
  if (!holds) fail("internal error: expected that {}", rule);
}

}  // namespace megalith
