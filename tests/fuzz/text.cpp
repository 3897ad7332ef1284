// The readers of text: encodings, compression, lines, JSON Lines, CSV, molecules and sentences.
#include <array>

#include "base/error.h"
#include "fuzz/fuzz.h"
#include "text/corpus/preprocess.h"
#include "text/corpus/record_parser.h"
#include "text/utf8.h"

namespace megalith::fuzz {
namespace {

/// A few compressed bytes may rightly ask for gigabytes of text, or of zstd's window.
bool is_cheap_to_decompress(std::string_view bytes, const std::string& path) {
  constexpr std::string_view kZstdMark = "\xB5\x2F\xFD";
  for (size_t at = 0; (at = bytes.find(kZstdMark, at)) != std::string_view::npos; ++at) {
    if (at + 4 >= bytes.size()) break;
    const auto kind = static_cast<uint8_t>(bytes[at + 3]);
    const bool has_window_byte = (kind & 0x20) == 0;
    if (has_window_byte ? static_cast<uint8_t>(bytes[at + 4]) > 0x50 : kind >= 0x80) return false;
  }
  const auto source = open_bytes(path);
  return source->next().size() < 64 * kKiB;
}

/// The first byte chooses the settings.
void read_documents(std::string_view input) {
  using enum InputFormat;
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input[0]);
  const CorpusSettings settings{.paths = {"corpus"},
                                .format = std::array{kAuto, kJsonLines, kText, kSmiles, kTable}.at(
                                    choice < 128 ? choice % 4 : 4),
                                .text_unit = static_cast<TextUnit>(choice / 4 % 3),
                                .separator = choice / 12 % 2 == 1 ? "%" : "",
                                .max_document_bytes = 64};
  put("corpus", input.substr(1));
  if (!is_cheap_to_decompress(input, "corpus")) return;
  RecordReader reader(settings);
  RecordParser parser(settings.json_keys);
  while (std::optional<Record> record = reader.next()) {
    for (const std::string_view text : parser.parse(*record).at(0)) {
      expect(is_utf8(text), "a document is UTF-8");
    }
  }
}

Inputs document_seeds() {
  using namespace std::string_literals;
  const std::string json =
      "{\"id\": [1, {}], \"text\": \"a\\u00e9\"}\r\n\n{\"text\": [\"b\", \"c\"]}";
  return {"\0"s + json,
          "\1\xEF\xBB\xBF" + json,
          "\0One line.\nAnother, which makes the paragraph longer than a document may be.\n\n\xFF"s,
          "\16first\n%\nsecond\r%\r",
          "\0\xFE\xFF\0a\xD8\x3D\xDE\x42\0\n"s,
          "\200title\nid;Text\n1;\"a;\"\"b\"\"\nc\"\n;\n2;d",
          "\3id,\"SMILES\"\n1,CC(=O)[O-]\n,\n# note\n2,c1ccccc1 benzene",
          "\0\x28\xB5\x2F\xFD\x20\4\x21\0\0one\n"s,
          "\0\x1F\x8B\x08\0\0\0\0\0\x02\x03\xCB\xCF\x4B\xE5\x02\0\x9F\xA8\x17\xF8\x04\0\0\0"s};
}

class SmallBlocks : public ByteSource {
 public:
  SmallBlocks(std::string_view bytes, size_t block) : rest_(bytes), block_(block) {}

  std::string_view next() override {
    const std::string_view block = rest_.substr(0, block_);
    rest_.remove_prefix(block.size());
    return block;
  }

 private:
  std::string_view rest_;
  size_t block_;
};

/// Where the blocks end must not show in the lines.
void read_lines(std::string_view input) {
  const auto lines_with = [&](size_t block) {
    LineReader reader("text", std::make_unique<SmallBlocks>(input, block));
    std::string lines;
    while (const auto piece = reader.next(8)) {
      lines.append(piece->text).append(piece->ends_line ? "\n" : "\r");
    }
    return lines;
  };
  expect(lines_with(3) == lines_with(input.size()), "lines do not depend on blocks");
}

Inputs line_seeds() {
  using namespace std::string_literals;
  return {"one\r\ntwo\rthree is long\n\xEF\xBB\xBFx", "\xFF\xFEx\0\x3D\xD8\x42\xDE\r\0\n\0"s};
}

void read_json_array(std::string_view input) {
  LineReader lines("text", std::make_unique<SmallBlocks>(input, 5));
  JsonArrayReader array(lines, "text");
  while (const std::optional<std::string> object = array.next()) {
    expect(object->starts_with('{') && object->ends_with('}'), "an item is an object");
  }
}

Inputs json_array_seeds() { return {"[\r\n {\"a\": [{}, \"}\\\"\\\\\"]},\n{}]\n"}; }

void read_sentences(std::string_view input) {
  const std::string text = repair_utf8(input);
  expect(is_utf8(text) && (text == input || !is_utf8(input)), "a repair changes only invalid text");
  const auto without_spaces = [](std::string_view spaced) {
    std::string kept;
    for_each_character(spaced, [&](std::string_view one) { kept += is_space(one) ? "" : one; });
    return kept;
  };
  std::string all;
  for (const std::string_view sentence : split_sentences(text, input.size() % 2 == 0)) {
    expect(!sentence.empty() && is_utf8(sentence), "a sentence is text");
    all += sentence;
  }
  expect(without_spaces(all) == without_spaces(text), "sentences lose only white space");
}

Inputs sentence_seeds() {
  return {"Dr. No came, e.g. at 5.30.  “Why?!” I.\n\n这是。好… x \xE2\x82"};
}

}  // namespace

Subject text_parsers() {
  return {{'d', read_documents, document_seeds},
          {'l', read_lines, line_seeds},
          {'a', read_json_array, json_array_seeds},
          {'s', read_sentences, sentence_seeds}};
}

}  // namespace megalith::fuzz
