#include "train/unused_parameters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>
#include <string>

#include "base/error.h"

namespace megalith {
namespace {

using Names = std::set<std::string>;

/// The names of all ranks together.
Names join_ranks(World& world, const Names& own) {
  Names all;
  for (const std::string& text : world.exchange(fmt::format("{}", fmt::join(own, " ")))) {
    std::istringstream words(text);
    for (std::string name; words >> name;) all.insert(name);
  }
  return all;
}

}  // namespace

// Only the names in doubt travel, which are usually none.
void report_unused_parameters(World& world, std::span<const Shard> shards, int64_t iterations) {
  Names used;
  Names unused;
  for (const Shard& shard : shards) {
    for (const Parameter& parameter : shard.unit->parameters())
      (parameter.was_used() ? used : unused).insert(parameter.spec().name);
  }
  unused = join_ranks(world, unused);
  std::erase_if(used, [&](const std::string& name) { return !unused.contains(name); });
  for (const std::string& name : join_ranks(world, used)) unused.erase(name);
  if (unused.empty() || !world.is_first()) return;
  note("warning: these parameters got no gradient in {} iteration{}: {}", iterations,
       iterations == 1 ? "" : "s", fmt::join(unused, ", "));
}

}  // namespace megalith
