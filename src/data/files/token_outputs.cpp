#include "data/files/token_outputs.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/output.h"
#include "data/files/token_format.h"

namespace megalith {
namespace {

bool is_stamp(std::string_view contents) {
  const Json stamp = Json::parse(contents.substr(0, kMaxSettingsBytes), nullptr, false);
  return stamp.contains("content") && stamp.contains("tokenizer");
}

}  // namespace

void check_replaceable(const Path& path, std::string_view kind,
                       const std::function<bool(std::string_view contents)>& is_own) {
  check_output({"the output", path}, {kind, is_own});
}

void check_index_replaceable(const Path& path) {
  check_replaceable(path, "the index of a token file",
                    [](std::string_view contents) { return contents.starts_with(kIndexMagic); });
}

void check_token_files_replaceable(const Path& prefix) {
  check_index_replaceable(index_path(prefix));
  check_replaceable(stamp_path(prefix), "the stamp of a token file", is_stamp);
  // Tokens have no header. A job that was killed while it replaced them left at least their stamp.
  check_replaceable(tokens_path(prefix), "a token file with an index", [&](std::string_view) {
    return holds_something(index_path(prefix)) || holds_something(stamp_path(prefix));
  });
}

bool holds_something(const Path& path) {
  std::error_code ignored;
  return is_present(path) && std::filesystem::file_size(path, ignored) != 0;
}

}  // namespace megalith
