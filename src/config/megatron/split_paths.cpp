// BigScience's weighted split paths.
#include "config/megatron/data.h"

#include <iomanip>
#include <sstream>

#include "base/error.h"
#include "base/files.h"

namespace megalith {
namespace {

/// "WEIGHT START:END PREFIX"
WeightedPath parse_weighted_range(const std::string& place, const std::string& text) {
  std::istringstream fields(text);
  std::string weight;
  std::string range;
  std::string prefix;
  std::getline(fields >> weight >> range >> std::ws, prefix);
  prefix.erase(prefix.find_last_not_of(" \t") + 1);
  const size_t colon = range.find(':');
  if (prefix.empty() || colon == std::string::npos) {
    refuse(
        "{} takes groups such as \"NAME: WEIGHT START:END PREFIX, ...\", and '{:.200}' is not "
        "WEIGHT START:END PREFIX",
        place, text);
  }
  const FileRange part{
      parse_number<double>("a START of " + place, range.substr(0, colon), kFraction),
      parse_number<double>("an END of " + place, range.substr(colon + 1), kFraction)};
  if (part.start >= part.end) refuse("{}: the range {} must end after it starts", place, range);
  return {.prefix = prefix,
          .weight = parse_number<double>("a weight of " + place, weight, kProportion),
          .range = part};
}

std::vector<WeightedPath> parse_split_group(const std::string& place, const std::string& text) {
  const size_t colon = text.find(':');
  std::vector<WeightedPath> paths;
  std::istringstream entries(colon == std::string::npos ? text : text.substr(colon + 1));
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
    paths.push_back(parse_weighted_range(place, entry));
    paths.back().group = text.substr(0, colon);
  }
  if (paths.empty() || paths.front().group.empty())
    refuse("{}: the group '{:.200}' needs a name and a token file", place, text);
  return paths;
}

}  // namespace

std::vector<std::string> read_split_groups(const std::string& flag, const Path& file) {
  std::istringstream text(read_settings_file(file, kMaxListBytes));
  std::vector<std::string> groups;
  while (!(text >> std::ws).eof()) {
    if (text.peek() != '"' || !(text >> std::quoted(groups.emplace_back(), '"', '\0'))) {
      refuse("{} {} must hold groups in double quotes, such as \"NAME: WEIGHT START:END PREFIX\"",
             flag, file.string());
    }
  }
  if (groups.empty()) refuse("{} {} lists no token file", flag, file.string());
  return groups;
}

std::vector<WeightedPath> parse_split_groups(const std::string& place,
                                             const std::vector<std::string>& groups, Split split) {
  if (split == Split::kTrain && groups.size() > 1)
    refuse("{} takes one group, not {}; quote the group as a whole", place, groups.size());
  std::vector<WeightedPath> all;
  for (const std::string& text : groups) {
    std::vector<WeightedPath> paths = parse_split_group(place, text);
    double total = 0;
    for (const WeightedPath& path : paths) total += *path.weight;
    for (WeightedPath& path : paths) {
      path.split = split;
      if (split == Split::kTrain) path.group.clear();
      // Each group has the same weight in the loss of the whole split.
      if (groups.size() > 1 && total > 0) *path.weight /= total;
      all.push_back(std::move(path));
    }
  }
  return all;
}

}  // namespace megalith
