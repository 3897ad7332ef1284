#include "train/audit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <sstream>
#include <string>

#include "base/error.h"
#include "base/hash.h"
#include "checkpoint/tensor_source.h"

namespace megalith {
namespace {

uint64_t checksum(TensorMemory& memory, const Tensor& tensor) {
  Hasher hasher;
  std::string bytes;
  for (const Box& band : bands_of({0, 0, tensor.shape()})) {
    const Tensor rows = tensor.slice(band);
    bytes.resize(rows.bytes());
    memory.download(rows, bytes.data());
    hasher.add(bytes);
  }
  return hasher.value();
}

using Names = std::set<std::string>;

Names names_in(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

/// The names of all ranks together.
Names join_ranks(World& world, const Names& own) {
  const auto as_text = [](const Names& names) { return fmt::to_string(fmt::join(names, " ")); };
  return names_in(world.all_reduce(as_text(own), [&](const auto& lower, const auto& higher) {
    return as_text(names_in(lower + ' ' + higher));
  }));
}

}  // namespace

// All checksums of a box go to the rank that its name hashes to, where equal ones arrive as one.
void audit_copies(TensorMemory& memory, World& world, std::span<const PlacedTensor> tensors) {
  std::map<std::string, std::string> checksums;
  AddressedTexts outgoing;
  for (const PlacedTensor& tensor : tensors) {
    const Box& box = tensor.placement.pieces.front().global;
    const std::string name = fmt::format("{}[{}+{},{}+{}]", tensor.name, box.row, box.shape.rows,
                                         box.column, box.shape.columns);
    checksums[name] = to_hex(checksum(memory, tensor.local));
    outgoing.emplace(static_cast<int>(hash_bytes(name) % world.size()),
                     name + ' ' + checksums[name]);
  }
  std::vector<std::string> names = world.deliver(std::move(outgoing));
  for (std::string& name : names) name.erase(name.rfind(' '));
  const auto twice = std::ranges::adjacent_find(names);
  const std::string drifted = world.first_non_empty(twice == names.end() ? "" : *twice);
  if (drifted.empty()) return;

  const std::string own = checksums[drifted];
  const int first = world.first_rank_where(!own.empty()).value();
  const std::string of_first = world.broadcast(own, first);
  const std::optional<int> other = world.first_rank_where(!own.empty() && own != of_first);
  fail("the copies of {} on ranks {} and {} have drifted apart", drifted, first,
       other.value_or(first));
}

// The ranks exchange only the names that some rank has not used, which are usually none.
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
