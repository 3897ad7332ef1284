#include "comm/world.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/machine.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"

namespace megalith {
namespace {

constexpr size_t kMaxListed = 5;

std::vector<std::string> differences(const NamedValues& first, const NamedValues& other) {
  const auto value_in = [](const NamedValues& values, const std::string& name) {
    const auto found = values.find(name);
    return found == values.end() || found->second.empty() ? "not set" : found->second;
  };
  NamedValues all = first;
  all.insert(other.begin(), other.end());
  std::vector<std::string> found;
  for (const auto& [name, value] : all) {
    const std::string there = value_in(other, name);
    const std::string here = value_in(first, name);
    if (there != here) found.push_back(fmt::format("{} is {}, not {}", name, there, here));
  }
  if (found.size() > kMaxListed) {
    found[kMaxListed] = fmt::format("and {} more", found.size() - kMaxListed);
    found.resize(kMaxListed + 1);
  }
  return found;
}

}  // namespace

World::World(int size, int rank) : World(size, rank, std::make_shared<Heartbeat>()) {}

World::World(int size, int rank, std::shared_ptr<Heartbeat> heartbeat)
    : size_(size), rank_(rank), heartbeat_(std::move(heartbeat)) {}

void World::together(const std::function<void()>& action) {
  if (size_ == 1) return action();
  const Failure own = attempt(action);
  if (sum(own ? 1 : 0) > 0) rethrow(failure_of_job(exchange(serialize_failure(own, *this))));
}

void require_same(World& world, std::string_view subject, const NamedValues& values) {
  if (world.size() == 1) return;
  const std::vector<std::string> checksums =
      world.exchange(to_hex(hash_bytes(to_json_line(values))));
  const auto differs = [&](const std::string& checksum) { return checksum != checksums.front(); };
  const int64_t outlier = std::ranges::find_if(checksums, differs) - checksums.begin();
  if (outlier == world.size()) return;

  const bool is_compared = world.is_first() || world.rank() == outlier;
  const std::vector<std::string> texts =
      world.exchange(is_compared ? to_json_line({{"host", host_name()}, {"values", values}}) : "");
  const Json first = parse_json(texts.front(), "rank 0's values");
  const Json other = parse_json(texts[outlier], "another rank's values");
  refuse(
      "all ranks need the same {}, but rank {} on {} differs from rank 0 on {}: {}", subject,
      outlier, other["host"].get<std::string>(), first["host"].get<std::string>(),
      fmt::join(differences(first["values"].get<NamedValues>(), other["values"].get<NamedValues>()),
                "; "));
}

}  // namespace megalith
