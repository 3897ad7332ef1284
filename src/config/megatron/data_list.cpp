#include "config/megatron/data.h"

#include <iomanip>
#include <sstream>
#include <string>

#include "base/error.h"
#include "base/files.h"

namespace megalith {
namespace {

constexpr size_t kMostFields = 3;

/// A line ends with LF, CRLF or CR.
std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\n' && text[i] != '\r') {
      lines.back() += text[i];
    } else if (text.compare(i, 2, "\r\n") != 0) {
      lines.emplace_back();
    }
  }
  return lines;
}

std::vector<std::string> fields_of(const std::string& line) {
  std::vector<std::string> fields;
  std::istringstream words(line);
  for (std::string field; (words >> std::ws).peek() != '#' && words >> std::quoted(field);) {
    fields.push_back(field);
    if (fields.size() > kMostFields) break;
  }
  return fields;
}

}  // namespace

std::vector<WeightedPath> read_data_list(const Path& file) {
  const std::string text = read_settings_file(file, kMaxListBytes);
  std::vector<WeightedPath> paths;
  int64_t number = 0;
  for (const std::string& line : lines_of(text)) {
    const std::string place =
        fmt::format("line {} of --data-file-list {}", ++number, file.string());
    std::vector<std::string> fields = fields_of(line);
    if (fields.empty()) continue;
    if (fields.size() < 2 || fields.size() > kMostFields || fields[1].empty()) {
      refuse(
          "{} must be `weight prefix` or `weight prefix corpus`, separated by spaces, not "
          "'{:.200}'",
          place, line);
    }
    fields.resize(kMostFields);
    if (!paths.empty() && paths.front().group.empty() != fields[2].empty()) {
      refuse("{} names {} corpus, unlike the lines before it; name one on every line or on none",
             place, fields[2].empty() ? "no" : "a");
    }
    const auto weight = parse_number<double>("the weight in " + place, fields[0], kProportion);
    paths.push_back({fields[1], weight, fields[2]});
  }
  if (paths.empty()) refuse("--data-file-list {} lists no token file", file.string());
  return paths;
}

}  // namespace megalith
