// A parser for hand-written settings: JSON with the Hjson extensions that DeepSpeed accepts.
//
// These are comments (#, // and /* */), trailing commas, a newline instead of a comma, single
// quotes or none, and no outer braces. If a key appears twice, the last value wins.
#include "base/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"

namespace megalith {
namespace {

constexpr std::string_view kLineEnds = "\r\n";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

/// Finds the structure; numbers and escapes are left to the JSON library.
class HjsonParser {
 public:
  HjsonParser(std::string_view text, std::string_view source)
      : text_(text), rest_(text), source_(source) {}

  Json whole() {
    skip_blanks();
    if (rest_.empty()) refuse("{} is empty", source_);
    Json object = members(skip("{") ? "}" : "", 1);
    skip_blanks();
    if (!rest_.empty()) refuse_here("there is more text after the last }");
    return object;
  }

 private:
  int64_t line() const { return 1 + std::count(text_.begin(), text_.end() - rest_.size(), '\n'); }

  [[noreturn]] void refuse_here(std::string_view problem) const {
    refuse("{} is not valid JSON: line {}: {}", source_, line(), problem);
  }

  bool skip(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  /// Skips spaces and comments, and tells whether a line ended among them.
  bool skip_blanks() {
    const std::string_view start = rest_;
    while (true) {
      take(rest_.find_first_not_of(" \t\r\n"));
      if (skip("#") || skip("//")) {
        take(rest_.find_first_of(kLineEnds));
      } else if (skip("/*")) {
        if (rest_.find("*/") == std::string_view::npos) refuse_here("a comment is not closed");
        take(rest_.find("*/") + 2);
      } else if (!skip(kNoBreakSpace)) {
        break;
      }
    }
    const std::string_view skipped = start.substr(0, start.size() - rest_.size());
    return skipped.find_first_of(kLineEnds) != std::string_view::npos;
  }

  /// Calls `read` for each item up to `closer`, or if that is empty to the end of the text.
  template <class Read>
  void items(std::string_view closer, int depth, const Read& read) {
    if (depth > kMaxJsonDepth) {
      refuse("{} nests JSON deeper than {} levels", source_, kMaxJsonDepth);
    }
    skip_blanks();
    for (bool is_separated = true; closer.empty() ? !rest_.empty() : !skip(closer);) {
      if (rest_.empty()) refuse_here(fmt::format("the text ends where a {} is missing", closer));
      if (!is_separated) refuse_here("a comma is missing");
      read();
      is_separated = skip_blanks();
      if (skip(",")) is_separated = true;
      skip_blanks();
    }
  }

  Json members(std::string_view closer, int depth) {
    Json object = Json::object();
    items(closer, depth, [&] {
      const std::string key = is_at_quote() ? quoted() : bare_key();
      skip_blanks();
      if (!skip(":")) refuse_here("a colon must follow a key");
      skip_blanks();
      Json member = value(depth);
      if (object.contains(key) && object[key] != member) {
        note("warning: {} gives {} twice; the last counts", source_, key);
      }
      object[key] = std::move(member);
    });
    return object;
  }

  Json value(int depth) {
    if (skip("{")) return members("}", depth + 1);
    if (!skip("[")) return is_at_quote() ? Json(quoted()) : bare_value();
    Json array = Json::array();
    items("]", depth + 1, [&] { array.push_back(value(depth + 1)); });
    return array;
  }

  bool is_at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  std::string quoted() {
    const std::string_view quote = take(1);
    std::string literal = "\"";
    while (!skip(quote)) {
      if (rest_.empty() || rest_.starts_with('\n')) refuse_here("a quote is not closed");
      if (skip("\\'")) {
        literal += '\'';
      } else {
        literal += skip("\"") ? "\\\"" : take(rest_.starts_with('\\') ? 2 : 1);
      }
    }
    const Json text = Json::parse(literal + '"', nullptr, /*allow_exceptions=*/false);
    if (text.is_discarded()) refuse_here("a string has a wrong escape, or is not UTF-8");
    return text.get<std::string>();
  }

  std::string bare_key() {
    if (rest_.starts_with("“")) refuse_here("it has curly quotes; use straight ones");
    const std::string_view key = take(rest_.find_first_of(":,[]{} \t\r\n"));
    if (key.empty()) refuse_here("a key is missing");
    return std::string(key);
  }

  /// A number, true, false or null, and otherwise text.
  Json bare_value() {
    std::string_view word = rest_.substr(0, rest_.find_first_of(",]}#\r\n"));
    word = word.substr(0, word.find("/*"));
    // Two slashes inside a word belong to a path.
    const std::string_view before_slashes = word.substr(0, word.find("//"));
    if (before_slashes.ends_with(' ') || Json::accept(before_slashes)) word = before_slashes;
    word = take(word.find_last_not_of(" \t") + 1);
    if (word.empty()) refuse_here("a value is missing");
    if (word.find('"') != std::string_view::npos) refuse_here("a comma or a quote is missing");
    return Json::accept(word) ? Json::parse(word) : Json(std::string(word));
  }

  std::string_view text_;
  std::string_view rest_;
  std::string_view source_;
};

}  // namespace

Json parse_hjson(std::string_view text, std::string_view source) {
  return HjsonParser(text, source).whole();
}

}  // namespace megalith
