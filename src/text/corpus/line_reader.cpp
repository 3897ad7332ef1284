#include "text/corpus/line_reader.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"

namespace megalith {
namespace {

constexpr size_t kLongLineBytes = 16 * kMiB;

}  // namespace

LineReader::LineReader(const std::string& path, std::unique_ptr<ByteSource> source)
    : source_(std::move(source)) {
  const std::string_view start = source_->next();
  if (has_utf16_bom(start)) utf16_.emplace(input_name(path));
  append_block(start.substr(start.starts_with(kUtf8Bom) ? kUtf8Bom.size() : 0));
}

std::optional<LineReader::Piece> LineReader::next(size_t most) {
  size_t end = text_.find('\n', position_);
  while (end == std::string::npos && text_.size() - position_ <= most) {
    const size_t searched = text_.size() - position_;
    // Growing by doubling would hold a very long line twice.
    if (searched > kLongLineBytes) text_.reserve(most + kLongLineBytes);
    if (!read_more()) break;
    end = text_.find('\n', searched);
  }
  if (position_ == text_.size()) return std::nullopt;

  const size_t length = std::min(end, text_.size()) - position_;
  Piece piece{std::string_view(text_).substr(position_, std::min(length, most)), !is_inside_line_,
              length <= most};
  position_ = std::min(position_ + piece.text.size() + (piece.ends_line ? 1 : 0), text_.size());
  is_inside_line_ = !piece.ends_line;
  if (piece.starts_line) {
    ++line_number_;
    // Files that were joined with `cat` keep their byte-order marks.
    if (piece.text.starts_with(kUtf8Bom)) piece.text.remove_prefix(kUtf8Bom.size());
  }
  return piece;
}

bool LineReader::read_more() {
  text_.erase(0, std::exchange(position_, 0));
  const std::string_view bytes = source_->next();
  append_block(bytes);
  return !bytes.empty();
}

void LineReader::append_block(std::string_view bytes) {
  if (utf16_) return append_text(utf16_->decode(bytes, /*is_last=*/bytes.empty()));
  append_text(bytes);
}

void LineReader::append_text(std::string_view text) {
  while (!text.empty()) {
    if (follows_carriage_return_ && text.starts_with('\n')) text.remove_prefix(1);
    const size_t carriage_return = text.find('\r');
    text_ += text.substr(0, carriage_return);
    follows_carriage_return_ = carriage_return != std::string_view::npos;
    if (!follows_carriage_return_) return;
    text_ += '\n';
    text.remove_prefix(carriage_return + 1);
  }
}

}  // namespace megalith
