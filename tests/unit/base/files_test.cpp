#include "base/files.h"

#include <gtest/gtest.h>

#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

using namespace std::string_view_literals;

TEST(AtomicFile, LeavesTheOldFileAndNothingElseWithoutACommit) {
  const ScratchFolder folder;
  write_file(folder / "a", "old");
  AtomicFile(folder / "a").write("new");
  EXPECT_EQ(MappedFile(folder / "a").bytes(), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, NameThePathThatCannotBeOpened) {
  const ScratchFolder folder;
  EXPECT_TRUE(is_refused([&] { read_file(folder / "absent"); }, {"absent", "No such file"}));
  EXPECT_TRUE(is_refused([&] { read_file(folder.path()); }, {"directory"}));
  EXPECT_TRUE(is_refused([&] { write_file(folder / "absent/a", ""); }, {"absent/a"}));
}

TEST(ReadTextFile, ReadsEveryMarkedEncodingAlike) {
  const ScratchFolder folder;
  for (const auto bytes : {"é😀"sv, "\xEF\xBB\xBFé😀"sv, "\xFF\xFE\xE9\x00\x3D\xD8\x00\xDE"sv,
                           "\xFE\xFF\x00\xE9\xD8\x3D\xDE\x00"sv}) {
    write_file(folder / "a", bytes);
    EXPECT_EQ(read_text_file(folder / "a"), "é😀");
  }
}

}  // namespace
}  // namespace megalith
