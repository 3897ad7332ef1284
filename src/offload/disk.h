// Tensors in a spill file. Their addresses encode offsets in the file and are never dereferenced,
// so slices and views work as usual.
#pragma once

#include <optional>
#include <vector>

#include "device/tensor.h"
#include "offload/spill_file.h"

namespace megalith {

/// The size of a buffer in which `bytes` can be aligned to disk blocks at both ends.
int64_t bytes_with_alignment(int64_t bytes);

/// A block-aligned flat tensor inside `buffer`, whose size comes from bytes_with_alignment().
Tensor block_aligned(const Tensor& buffer, DType type, int64_t size);

class Disk final : public TensorMemory {
 public:
  explicit Disk(Path folder) : folder_(std::move(folder)) {}

  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;

  /// A new [1, size] tensor, which shares no block with another.
  Tensor zeros(DType type, int64_t size);
  int64_t bytes() const { return bytes_; }

  /// Creates the file; call it after the last zeros(). Until then, read() and write() do nothing.
  void open();

  /// Asynchronous copies between `stored` and a tensor from block_aligned(). `stored` starts on a
  /// block, and ends on one or at the end of its tensor. Both are in use until the future's get().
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
