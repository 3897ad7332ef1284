#include "config/megatron/layer_pattern.h"

#include <string>

#include "config/options/options.h"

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
    const std::string digits = text_.substr(next_, text_.find_first_of("[]()+*,", next_) - next_);
    next_ += digits.size();
    return parse_number<int64_t>(flag_, digits, {0, static_cast<double>(most)});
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

}  // namespace megalith
