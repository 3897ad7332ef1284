// Tensors in a spill file. Like the dry device's, their addresses are never touched: they stand for
// places in the file, so views of them work as usual. It is a device in that it uploads and
// downloads, which is all that checkpoints ask. It runs no kernels.
#pragma once

#include <optional>

#include "device/device.h"
#include "offload/spill_file.h"

namespace megalith {

/// How many bytes to take for `bytes` that are to start and end on a block.
int64_t room_for_blocks(int64_t bytes);

/// A flat tensor that starts on a block within `room`, which is at least that large.
Tensor on_blocks(const Tensor& room, DType type, int64_t size);

class Disk final : public Device {
 public:
  explicit Disk(Path folder);

  std::string description() const override { return folder_.string(); }
  int64_t capacity_bytes() const override { return INT64_MAX; }
  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;

  /// A new [1, size] tensor, on blocks of its own.
  Tensor zeros(DType type, int64_t size);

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
  std::vector<std::byte> bounce_;
  std::optional<SpillFile> file_;
};

}  // namespace megalith
