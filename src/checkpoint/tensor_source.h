// Global tensors on disk, under the names of our parameters. Each is tiled by boxes that lie in
// safetensors files, so a checkpoint of any layout and a Hugging Face folder are read alike.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/shape.h"
#include "checkpoint/safetensors.h"
#include "device/device.h"
#include "params/placement.h"

namespace megalith {

/// A box of a global tensor, and the stored tensor that holds exactly that box.
struct StoredBox {
  Box box;
  std::shared_ptr<const SafetensorsFile> file;
  const StoredTensor* tensor = nullptr;
  bool is_transposed = false;
};

/// Copies share the mapped files, which stay readable even if they are deleted.
class TensorSource {
 public:
  /// `origin` names the source in refusals.
  explicit TensorSource(std::string origin) : origin_(std::move(origin)) {}

  /// Refuses boxes that do not cover the tensor exactly once.
  void add(const std::string& name, Shape shape, std::vector<StoredBox> boxes);

  bool has(const std::string& name) const { return tensors_.contains(name); }

  /// Refuses a tensor that is missing or has another shape.
  void require(const std::string& name, Shape shape) const;

  /// Fills `out` with a box of a tensor, row by row. None of the files stays resident.
  void read(const std::string& name, const Box& box, float* out) const;

 private:
  struct Tiled {
    Shape shape;
    std::vector<StoredBox> boxes;
  };

  std::string origin_;
  std::map<std::string, Tiled> tensors_;
};

/// Fills the pieces of every tensor, in its own type, and leaves padding alone. It first refuses
/// any tensor that the source lacks or has in another shape.
void load_tensors(Device& device, const TensorSource& source,
                  std::span<const PlacedTensor> tensors);

/// Cuts a box into bands of whole rows, each small enough to pass through a host buffer.
std::vector<Box> bands_of(const Box& box);

}  // namespace megalith
