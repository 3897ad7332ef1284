// Files that the reference library wrote and read are tested in
// tests/cli/hugging_face/test_import.py.
#include "checkpoint/safetensors.h"

#include <gtest/gtest.h>

#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

std::string file_bytes(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(data_bytes, '\0');
}

std::string entry(const char* key, const char* type, const char* shape, const char* offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", key, type, shape,
                     offsets);
}

TEST(Safetensors, RefusesBrokenFilesByName) {
  const auto one = [](const char* shape, const char* offsets, size_t bytes) {
    return file_bytes("{" + entry("t", "F32", shape, offsets) + "}", bytes);
  };
  const std::string twins =
      entry("a", "F32", "[1]", "[0,4]") + "," + entry("b", "U8", "[4]", "[0,4]");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "cut short"},
      {"1234567", "cut short"},
      {std::string(64, '\xff'), "not a safetensors"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {file_bytes("{", 0), "not valid JSON"},
      {file_bytes("[1]", 0), "damaged"},
      {one("[2]", "[0,8]", 7), "cut short"},
      {one("[2]", "[0,8]", 9), "bytes unused"},
      {one("[2]", "[8,0]", 8), "before it begins"},
      {one("[2]", "[-8,0]", 8), "-8 is not a whole number from 0"},
      {one("[3]", "[0,8]", 8), "does not fit"},
      {one("[-1,-2]", "[0,8]", 8), "-1 is not a whole number from 0"},
      {one("[4611686018427387906]", "[0,8]", 8), "is not a whole number from 0"},
      {one("[4294967296,4294967296]", "[0,0]", 0), "does not fit"},
      {one("\"2\"", "[0,8]", 8), "tensor t"},
      {file_bytes("{" + twins + "}", 4), "overlap"},
  };
  const ScratchFolder folder;
  for (const auto& [bytes, reason] : cases) {
    write_file(folder / "broken", bytes);
    EXPECT_TRUE(is_refused([&] { SafetensorsFile file(folder / "broken"); }, {"broken", reason}));
  }
}

TEST(Safetensors, RefusesAnotherTypeOnlyWhenItIsRead) {
  const ScratchFolder folder;
  const std::string entries =
      entry("mask", "BOOL", "[3]", "[0,3]") + "," + entry("t", "BF16", "[1,2]", "[3,7]");
  write_file(folder / "mixed", file_bytes("{" + entries + "}", 7));
  const SafetensorsFile file(folder / "mixed");
  EXPECT_EQ(file.tensor("t", {1, 2}).type, DType::kBF16);
  EXPECT_TRUE(is_refused([&] { file.tensor("mask", {3}); }, {"mask", "BOOL"}));
  EXPECT_TRUE(is_refused([&] { file.tensor("t", {2, 1}); }, {"[1, 2]", "[2, 1]"}));
}

TEST(Safetensors, ListedFilesStayInTheirFolder) {
  EXPECT_EQ(listed_path("model/index.json", "a..b/c"), "model/a..b/c");
  for (const char* name : {"", "../other", "a/../../other", "/other"}) {
    EXPECT_TRUE(is_refused([&] { listed_path("model/index.json", name); }, {"index.json", name}));
  }
}

}  // namespace
}  // namespace megalith
