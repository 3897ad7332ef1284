#include "config/options/options.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"

namespace megalith {
namespace {

// Includes the no-break space, which is common in text copied from web pages.
constexpr std::string_view kSpaces[] = {" ", "\t", "\n", "\r", "\f", "\v", "\xC2\xA0"};

class WordSplitter {
 public:
  WordSplitter(std::string_view text, std::string name)
      : text_(text), rest_(text), name_(std::move(name)) {}

  std::vector<std::string> split() {
    std::vector<std::string> words;
    while (!rest_.empty()) {
      if (rest_.starts_with('#')) {
        rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
      } else if (!skip_space() && !skip_continuation()) {
        words.push_back(take_word());
        if (std::ssize(words) > kMaxArguments) {
          refuse_here(fmt::format("a file of flags may have at most {} words", kMaxArguments));
        }
      }
    }
    return words;
  }

 private:
  [[noreturn]] void refuse_here(std::string_view problem) const {
    const auto line = 1 + std::count(text_.begin(), text_.end() - rest_.size(), '\n');
    refuse("{}, line {}: {}", name_, line, problem);
  }

  bool skip(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  bool skip_space() {
    return std::ranges::any_of(kSpaces, [&](std::string_view space) { return skip(space); });
  }

  /// Skips a backslash at the end of a line, even with trailing spaces.
  bool skip_continuation() {
    if (!rest_.starts_with('\\')) return false;
    const size_t end = std::min(rest_.find_first_not_of(" \t", 1), rest_.size());
    if (end < rest_.size() && rest_[end] != '\n' && rest_[end] != '\r') return false;
    rest_.remove_prefix(end);
    return true;
  }

  char take_char() {
    const char character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  char take_unescaped_char() {
    const char character = take_char();
    const unsigned char next = rest_.empty() ? ' ' : rest_.front();
    const bool is_name = std::isalpha(next) != 0 || next == '_' || next == '{' || next == '(';
    if (character == '`' || (character == '$' && is_name)) {
      refuse_here(
          "variables and commands are not expanded here; write the value, or use single quotes");
    }
    return character;
  }

  void append_quoted(char quote, std::string& word) {
    while (!skip({&quote, 1})) {
      if (rest_.empty() || rest_.starts_with('\n')) refuse_here("a quote is not closed");
      if (quote == '\'') {
        word += take_char();
      } else if (rest_.size() > 1 && rest_[0] == '\\' &&
                 std::string_view("\"\\$`").find(rest_[1]) != std::string_view::npos) {
        skip("\\");
        word += take_char();
      } else {
        word += take_unescaped_char();
      }
    }
  }

  std::string take_word() {
    std::string word;
    if (const char* home = std::getenv("HOME"); home != nullptr && skip("~/")) {
      word = std::string(home) + "/";
    }
    while (!rest_.empty() && !skip_space() && !skip_continuation()) {
      if (rest_.starts_with('\'') || rest_.starts_with('"')) {
        append_quoted(take_char(), word);
      } else {
        word += skip("\\") ? take_char() : take_unescaped_char();
      }
    }
    return word;
  }

  std::string_view text_;
  std::string_view rest_;
  std::string name_;
};

}  // namespace

std::vector<std::string> read_flag_file(const Path& path) {
  if (path.empty()) refuse("@ needs the name of a file of flags, as in @job.args");
  const std::string text = read_settings_file(path);
  return WordSplitter(text, path.string()).split();
}

}  // namespace megalith
