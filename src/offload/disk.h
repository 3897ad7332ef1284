// Tensors in a spill file. Their addresses encode offsets in the file and are never dereferenced,
// so slices and views work as usual.
#pragma once

#include <optional>
#include <vector>

#include "device/tensor.h"
#include "offload/spill_file.h"

namespace megalith {

/// How many bytes to take for `bytes` that are to start and end on a block.
int64_t room_for_blocks(int64_t bytes);

/// A flat tensor that starts on a block within `room`, which is at least that large.
Tensor on_blocks(const Tensor& room, DType type, int64_t size);

class Disk final : public TensorMemory {
 public:
  explicit Disk(Path folder) : folder_(std::move(folder)) {}

  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;

  /// A new [1, size] tensor, on blocks of its own.
  Tensor zeros(DType type, int64_t size);
  int64_t bytes() const { return bytes_; }

  /// Makes the file, once all tensors have been taken. Without it, read() and write() do nothing.
  void open();

  /// Between `stored`, which starts on a block and ends on one or with its tensor, and its like
  /// from on_blocks(). Both are in use until get() on the result.
  std::future<void> read(const Tensor& stored, const Tensor& to);
  std::future<void> write(const Tensor& from, const Tensor& stored);

 private:
  template <class Visit>
  void for_blocks_around(const Tensor& stored, const Visit& visit);

  Path folder_;
  int64_t bytes_ = 0;
  std::vector<std::byte> bounce_;
  std::optional<SpillFile> file_;
};

}  // namespace megalith
