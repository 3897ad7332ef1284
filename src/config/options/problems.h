// Collects refusals, so that a command lists all that is wrong with its flags in one message.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace megalith {

class Problems {
 public:
  void add(std::string problem) { problems_.push_back(std::move(problem)); }

  /// The flag was given, but its value could not be read. A later problem that names it is dropped.
  void mark_unread(std::string flag) { unread_flags_.push_back(std::move(flag)); }
  bool is_unread(std::string_view flag) const;

  /// Runs `action`, and returns false if it throws an InputError. That error is added, unless an
  /// earlier problem names the flag that it is about, which is the first one in it: a misspelt
  /// --num-layers is not also reported as missing.
  bool check(const std::function<void()>& action);

  size_t size() const { return problems_.size(); }
  bool empty() const { return problems_.empty(); }

  /// Throws one InputError for all problems, if there are any. check() takes it apart again.
  void refuse_any() const;

 private:
  void add_unless_implied(const std::string& problem, size_t earlier);

  std::vector<std::string> problems_;
  std::vector<std::string> unread_flags_;
};

/// Runs checks that do not depend on each other, and refuses with all that fail.
void check_all(std::initializer_list<std::function<void()>> checks);

/// Whether `text` contains this flag, and not just a longer one with the same prefix.
bool mentions_flag(std::string_view text, std::string_view flag);

}  // namespace megalith
