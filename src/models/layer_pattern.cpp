#include "models/layer_pattern.h"

#include <fmt/ranges.h>

#include <charconv>
#include <string>

#include "base/error.h"

namespace megalith {
namespace {

class LayerPatternParser {
 public:
  using Entries = std::vector<int64_t>;

  LayerPatternParser(std::string_view flag, std::string_view text) : flag_(flag), text_(text) {
    std::erase(text_, ' ');
  }

  Entries parse() {
    Entries entries = sum(0);
    require(next_ == text_.size());
    return entries;
  }

 private:
  static constexpr int kMaxDepth = 16;
  static constexpr int64_t kMaxEntries = 1 << 16;

  void require(bool is_met) const {
    if (is_met) return;
    refuse("{} takes a number, or lists of 0 and 1 such as '[0]*3+[1]*58', not '{:.100}'", flag_,
           text_);
  }

  bool take(char wanted) {
    const bool is_there = next_ < text_.size() && text_[next_] == wanted;
    if (is_there) ++next_;
    return is_there;
  }

  int64_t number(int64_t most) {
    int64_t value = -1;
    next_ = std::from_chars(&text_[next_], &text_[text_.size()], value).ptr - text_.data();
    require(value >= 0 && value <= most);
    return value;
  }

  /// A list, or a sum in brackets.
  Entries operand(int depth) {
    Entries entries;
    if (depth < kMaxDepth && take('(')) {
      entries = sum(depth + 1);
      require(take(')'));
      return entries;
    }
    require(take('['));
    do entries.push_back(number(1));
    while (take(','));
    require(take(']'));
    return entries;
  }

  Entries sum(int depth) {
    Entries entries;
    do {
      const Entries part = operand(depth);
      for (int64_t times = take('*') ? number(kMaxEntries) : 1; times > 0; --times) {
        entries.insert(entries.end(), part.begin(), part.end());
        require(std::ssize(entries) <= kMaxEntries);
      }
    } while (take('+'));
    return entries;
  }

  std::string_view flag_;
  std::string text_;
  size_t next_ = 0;
};

}  // namespace

std::optional<std::vector<int64_t>> parse_layer_pattern(std::string_view flag,
                                                        std::string_view text, int64_t layers) {
  if (text.find('[') == std::string_view::npos) return std::nullopt;
  std::vector<int64_t> entries = LayerPatternParser(flag, text).parse();
  if (std::ssize(entries) != layers)
    refuse("{} has {} entries, but the model has {} layers", flag, entries.size(), layers);
  return entries;
}

std::vector<int64_t> layers_in_pattern(std::string_view flag, std::string_view text, int64_t layers,
                                       int64_t mark) {
  const std::optional<std::vector<int64_t>> entries = parse_layer_pattern(flag, text, layers);
  int64_t interval = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), interval).ptr;
  if (!entries && (end != text.data() + text.size() || interval < 1))
    refuse("{} takes a positive number, or a list such as [0,1]*4, not {:.60}", flag, text);
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < layers; ++i) {
    if (entries ? (*entries)[i] == mark : (i + 1) % interval == 0) indices.push_back(i);
  }
  return indices;
}

std::string layer_pattern_of(const std::vector<int64_t>& indices, int64_t layers, int64_t mark) {
  std::vector<int64_t> entries(layers, 1 - mark);
  for (const int64_t index : indices) entries.at(index) = mark;
  return fmt::format("[{}]", fmt::join(entries, ","));
}

}  // namespace megalith
