#include "cluster/launch/host_list.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <sstream>

#include "base/error.h"

namespace megalith {
namespace {

std::optional<int64_t> to_count(std::string_view digits) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
  if (error != std::errc() || end != digits.end() || count < 0 || count > INT32_MAX) return {};
  return count;
}

/// A launcher must not be able to mistake it for a flag, a list or a count.
bool is_host_name(std::string_view name) {
  if (name.empty() || name.starts_with('-') || std::ssize(name) > kMaxHostNameBytes) return false;
  return std::ranges::all_of(name, [](char character) {
    return std::isalnum(static_cast<unsigned char>(character)) != 0 ||
           std::string_view("-._@").find(character) != std::string_view::npos;
  });
}

/// Drops the comment, and splits at spaces and `=`, so that `slots = 4` equals `slots=4`.
std::vector<std::string> split_fields(std::string line) {
  constexpr size_t kMaxFields = 5;  // One more shows that the line is wrong.
  line.erase(std::min(line.find('#'), line.size()));
  for (size_t at = 0; (at = line.find("\u00A0", at)) != std::string::npos;)
    line.replace(at, 2, "  ");
  std::ranges::replace(line, '=', ' ');
  std::istringstream text(line);
  std::vector<std::string> fields;
  for (std::string field; fields.size() <= kMaxFields && text >> field;) fields.push_back(field);
  return fields;
}

/// Nothing if the line is malformed.
std::optional<ListedHost> read_host(const std::vector<std::string>& fields) {
  const size_t colon = fields[0].find(':');
  ListedHost host{fields[0].substr(0, colon)};
  if (!is_host_name(host.name) || fields.size() % 2 == 0) return {};
  if (colon != std::string::npos) {
    host.slots = to_count(std::string_view(fields[0]).substr(colon + 1));
    if (!host.slots) return {};
  }
  std::optional<int64_t> max_slots;
  for (size_t i = 1; i < fields.size(); i += 2) {
    const bool is_limit = fields[i] == "max_slots" || fields[i] == "max-slots";
    std::optional<int64_t>& count = is_limit ? max_slots : host.slots;
    if (count || (!is_limit && fields[i] != "slots")) return {};
    count = to_count(fields[i + 1]);
    if (!count) return {};
  }
  if (!host.slots) host.slots = max_slots;
  return host;
}

/// Splits at the commas outside brackets.
std::vector<std::string_view> split_items(std::string_view list) {
  std::vector<std::string_view> items;
  size_t start = 0;
  for (size_t at = 0; at <= list.size(); ++at) {
    if (at < list.size() && list[at] == '[') at = std::min(list.find(']', at), list.size());
    if (at < list.size() && list[at] != ',') continue;
    items.push_back(list.substr(start, at - start));
    start = at + 1;
  }
  return items;
}

void check_host_count(int64_t count) {
  if (count > kMaxHosts) refuse("the job's host list names more than {} hosts", kMaxHosts);
}

/// Adds `start` followed by each expansion of `rest`. False if the pattern is malformed.
bool expand(const std::string& start, std::string_view rest, std::vector<std::string>& names) {
  const size_t open = rest.find('[');
  const std::string stem = start + std::string(rest.substr(0, open));
  if (open == std::string_view::npos) {
    names.push_back(stem);
    return is_host_name(stem);
  }
  if (std::ssize(stem) > kMaxHostNameBytes) return false;
  const size_t close = rest.find(']', open);
  if (close == std::string_view::npos) return false;
  for (const std::string_view range : split_items(rest.substr(open + 1, close - open - 1))) {
    const std::string_view low = range.substr(0, range.find('-'));
    const auto first = to_count(low);
    const auto last = low == range ? first : to_count(range.substr(low.size() + 1));
    if (!first || !last || *last < *first) return false;
    check_host_count(std::ssize(names) + *last - *first + 1);
    for (int64_t number = *first; number <= *last; ++number) {
      const std::string longer = fmt::format("{}{:0{}}", stem, number, low.size());
      if (!expand(longer, rest.substr(close + 1), names)) return false;
    }
  }
  return true;
}

}  // namespace

std::vector<ListedHost> read_host_file(const Path& path) {
  std::string text = read_settings_file(path, kMaxListBytes);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  std::vector<ListedHost> hosts;
  std::map<std::string, size_t> places;
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::vector<std::string> fields = split_fields(line);
    if (fields.empty()) continue;
    const std::optional<ListedHost> host = read_host(fields);
    if (!host) {
      refuse("line {} of {} must be 'HOST', 'HOST slots=N' or 'HOST:N', not '{:.80}'", number,
             path.string(), line.substr(0, line.find('\r')));
    }
    const auto [place, is_new] = places.emplace(host->name, hosts.size());
    if (is_new) {
      hosts.push_back(*host);
      check_host_count(std::ssize(hosts));
      continue;
    }
    ListedHost& known = hosts[place->second];
    if (known.slots || host->slots) {
      known.slots = known.slots.value_or(known.mentions) + host->slots.value_or(1);
    }
    ++known.mentions;
  }
  std::erase_if(hosts, [](const ListedHost& host) { return host.slots == 0; });
  if (hosts.empty()) refuse("{} lists no host with a slot", path.string());
  return hosts;
}

std::vector<std::string> expand_host_ranges(std::string_view list) {
  std::vector<std::string> names;
  for (const std::string_view item : split_items(list)) {
    if (!expand("", item, names)) refuse("cannot read '{:.200}' in Slurm's list of hosts", item);
  }
  return names;
}

std::vector<int64_t> expand_counts(std::string_view list) {
  std::vector<int64_t> counts;
  if (list.empty()) return counts;
  for (const std::string_view item : split_items(list)) {
    const size_t open = item.find("(x");
    const auto count = to_count(item.substr(0, open));
    const auto repeats = open == std::string_view::npos
                             ? 1
                             : to_count(item.substr(open + 2, item.size() - open - 3));
    if (!count || !repeats || *repeats > kMaxHosts - std::ssize(counts)) {
      refuse("cannot read '{}' in Slurm's list of counts", item);
    }
    counts.insert(counts.end(), *repeats, *count);
  }
  return counts;
}

// Each set of equal nodes has a line like:
//   Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0-1)
int64_t gpus_in_job_details(const std::string& details) {
  std::optional<int64_t> fewest;
  std::istringstream words(details);
  for (std::string word; words >> word;) {
    if (!word.starts_with("GRES=")) continue;
    int64_t gpus = 0;
    for (std::string_view item : split_items(std::string_view(word).substr(word.find('=') + 1))) {
      item = item.substr(0, item.find('('));
      if (item.starts_with("gpu:")) gpus += to_count(item.substr(item.rfind(':') + 1)).value_or(0);
    }
    fewest = std::min(gpus, fewest.value_or(gpus));
  }
  return fewest.value_or(0);
}

}  // namespace megalith
