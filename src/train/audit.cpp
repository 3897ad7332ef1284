#include "train/audit.h"

#include <map>
#include <sstream>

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

}  // namespace megalith
