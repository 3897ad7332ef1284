#include "comm/agreement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/machine.h"

namespace megalith {
namespace {

constexpr size_t kMostNamed = 5;

std::vector<std::string> differences(const Facts& first, const Facts& other) {
  const auto value_in = [](const Facts& facts, const std::string& name) {
    const auto found = facts.find(name);
    return found == facts.end() || found->second.empty() ? "not set" : found->second;
  };
  Facts all = first;
  all.insert(other.begin(), other.end());
  std::vector<std::string> found;
  for (const auto& [name, value] : all) {
    const std::string there = value_in(other, name);
    const std::string here = value_in(first, name);
    if (there != here) found.push_back(fmt::format("{} is {}, not {}", name, there, here));
  }
  if (found.size() > kMostNamed) {
    found[kMostNamed] = fmt::format("and {} more", found.size() - kMostNamed);
    found.resize(kMostNamed + 1);
  }
  return found;
}

}  // namespace

void require_same(World& world, std::string_view subject, const Facts& facts) {
  if (world.size() == 1) return;
  const std::vector<std::string> checksums =
      world.exchange(to_hex(hash_bytes(to_json_line(facts))));
  const auto differs = [&](const std::string& checksum) { return checksum != checksums.front(); };
  const int64_t odd = std::ranges::find_if(checksums, differs) - checksums.begin();
  if (odd == world.size()) return;

  const bool is_compared = world.is_first() || world.rank() == odd;
  const std::vector<std::string> texts =
      world.exchange(is_compared ? to_json_line({{"host", host_name()}, {"facts", facts}}) : "");
  const Json first = parse_json(texts.front(), "the first rank's facts");
  const Json other = parse_json(texts[odd], "another rank's facts");
  refuse("all ranks need the same {}, but rank {} on {} differs from rank 0 on {}: {}", subject,
         odd, other["host"].get<std::string>(), first["host"].get<std::string>(),
         fmt::join(differences(first["facts"].get<Facts>(), other["facts"].get<Facts>()), "; "));
}

}  // namespace megalith
