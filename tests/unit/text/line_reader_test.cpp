#include "text/corpus/line_reader.h"

#include <gtest/gtest.h>

#include "support/scratch_folder.h"

namespace megalith {
namespace {

/// Reads so many copies of one line that the end of a block falls on each of its bytes.
void expect_whole_lines(std::string bytes, std::string_view saved, std::string_view line) {
  constexpr int64_t kLines = 300'000;
  const ScratchFolder folder;
  for (int64_t i = 0; i < kLines; ++i) bytes += saved;
  write_file(folder / "text", bytes);
  LineReader reader(folder / "text");
  while (const auto piece = reader.next(100)) ASSERT_EQ(piece->text, line);
  EXPECT_EQ(reader.line_number(), kLines);
}

TEST(LineReader, JoinsWhatABlockCuts) {
  using namespace std::string_view_literals;
  expect_whole_lines("", "abc\r\n", "abc");
  expect_whole_lines("\xFF\xFE", "x\0\x3D\xD8\x42\xDE\r\0\n\0"sv, "x🙂");
  expect_whole_lines("\xFE\xFF", "\0x\xD8\x3D\xDE\x42\0\r\0\n"sv, "x🙂");
}

TEST(LineReader, ReplacesLoneSurrogates) {
  using namespace std::string_view_literals;
  expect_whole_lines("\xFF\xFE", "\x3D\xD8x\0\x42\xDE\r\0\n\0"sv, "\uFFFDx\uFFFD");
}

TEST(LineReader, GivesALongLineInPieces) {
  const ScratchFolder folder;
  write_file(folder / "text", "abcdefgh\n\nabcde");
  LineReader reader(folder / "text");
  std::string seen;
  while (const auto piece = reader.next(4)) {
    seen += fmt::format("{}{}{}", piece->starts_line ? "[" : "|", piece->text,
                        piece->ends_line ? "]" : "");
  }
  EXPECT_EQ(seen, "[abcd|efgh][][abcd|e]");
}

}  // namespace
}  // namespace megalith
