#include "comm/world.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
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

std::string World::first_non_empty(const std::string& text) {
  return all_reduce(text, [](const std::string& lower, const std::string& higher) {
    return lower.empty() ? higher : lower;
  });
}

std::string World::from_first(const std::function<std::string()>& action) {
  std::string result;
  together([&] {
    if (is_first()) result = action();
  });
  return broadcast(result, 0);
}

std::vector<std::string> World::deliver(AddressedTexts texts) {
  std::vector<std::string> own;
  while (!texts.empty()) {
    auto [receiver, text] = std::move(texts.extract(texts.begin()).value());
    if (receiver == rank_) own.push_back(std::move(text));
  }
  return own;
}

std::vector<std::string> World::share_work(int64_t count, const IndexedWork& work) {
  std::vector<std::string> results(count);
  for (int64_t item = 0; item < count; ++item) results[item] = work(item);
  return results;
}

/// Non-negative doubles have the same order as their bits, read as integers.
void World::maximize_non_negative(std::span<double> numbers) {
  std::vector<int64_t> bits(numbers.size());
  std::ranges::transform(numbers, bits.begin(), [](double x) { return std::bit_cast<int64_t>(x); });
  maximize(bits);
  std::ranges::transform(bits, numbers.begin(), [](int64_t x) { return std::bit_cast<double>(x); });
}

std::optional<int> World::first_rank_where(bool holds) {
  if (sum(holds ? 1 : 0) == 0) return std::nullopt;
  return static_cast<int>(min(holds ? rank_ : size_));
}

void World::together(const std::function<void()>& action) {
  if (size_ == 1) return action();
  if (const Failure failure = failure_of_job(*this, attempt(action))) rethrow(failure);
}

void require_same(World& world, std::string_view subject, const NamedValues& values) {
  if (world.size() == 1) return;
  const std::string checksum = to_hex(hash_bytes(to_json_line(values)));
  const std::optional<int> outlier =
      world.first_rank_where(world.broadcast(checksum, 0) != checksum);
  if (!outlier) return;

  const std::string own = to_json_line({{"host", host_name()}, {"values", values}});
  const Json first = parse_json(world.broadcast(own, 0), "rank 0's values");
  const Json other = parse_json(world.broadcast(own, *outlier), "another rank's values");
  refuse(
      "all ranks need the same {}, but rank {} on {} differs from rank 0 on {}: {}", subject,
      *outlier, other["host"].get<std::string>(), first["host"].get<std::string>(),
      fmt::join(differences(first["values"].get<NamedValues>(), other["values"].get<NamedValues>()),
                "; "));
}

}  // namespace megalith
