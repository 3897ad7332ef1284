#include "train/audit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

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

void audit_copies(TensorMemory& memory, World& world, std::span<const PlacedTensor> tensors) {
  std::string lines;
  for (const PlacedTensor& tensor : tensors) {
    const Box& box = tensor.placement.pieces.front().global;
    lines += fmt::format("{}[{}+{},{}+{}] {}\n", tensor.name, box.row, box.shape.rows, box.column,
                         box.shape.columns, checksum(memory, tensor.local));
  }
  struct Copy {
    int rank;
    uint64_t checksum;
  };
  std::map<std::string, Copy> first_copies;
  int rank = 0;
  for (const std::string& text : world.exchange(lines)) {
    std::istringstream words(text);
    std::string box;
    for (uint64_t sum = 0; words >> box >> sum;) {
      const Copy& first = first_copies.try_emplace(box, Copy{rank, sum}).first->second;
      if (first.checksum != sum) {
        fail("the copies of {} on ranks {} and {} have drifted apart", box, first.rank, rank);
      }
    }
    ++rank;
  }
}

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
