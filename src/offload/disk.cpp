#include "offload/disk.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr int64_t kBlock = SpillFile::kBlockBytes;
constexpr int64_t kBounceBytes = 8 * kMiB;

/// The address that stands for offset 0. No processor maps it.
constexpr int64_t kStart = int64_t{3} << 60;

int64_t offset_of(const Tensor& stored) {
  expect(stored.is_contiguous(), "the disk exchanges contiguous tensors");
  return std::bit_cast<int64_t>(stored.data()) - kStart;
}

std::byte* next_block(std::byte* address) {
  const auto number = std::bit_cast<int64_t>(address);
  return address + (round_up(number, kBlock) - number);
}

std::span<std::byte> blocks_of(const Tensor& tensor) {
  return {tensor.data<std::byte>(), static_cast<size_t>(round_up(tensor.bytes(), kBlock))};
}

std::future<void> already_done() {
  return std::async(std::launch::deferred, [] {});
}

}  // namespace

int64_t bytes_with_alignment(int64_t bytes) { return round_up(bytes, kBlock) + kBlock; }

Tensor block_aligned(const Tensor& buffer, DType type, int64_t size) {
  return {
      {std::make_shared<Tensor>(buffer), next_block(buffer.data<std::byte>())}, type, {1, size}};
}

Tensor Disk::zeros(DType type, int64_t size) {
  expect(!file_, "the spill file has its final size");
  auto* address = std::bit_cast<std::byte*>(kStart + bytes_);
  bytes_ += round_up(size * size_of(type), kBlock);
  return {{address, [](std::byte*) {}}, type, {1, size}};
}

void Disk::open() { file_.emplace(folder_, std::max(bytes_, kBlock)); }

std::future<void> Disk::read(const Tensor& stored, const Tensor& to) {
  return file_ ? file_->read(offset_of(stored), blocks_of(to)) : already_done();
}

std::future<void> Disk::write(const Tensor& from, const Tensor& stored) {
  return file_ ? file_->write(offset_of(stored), blocks_of(from)) : already_done();
}

/// Calls `visit(file, offset, blocks, part, done)` for each run of file blocks that the tensor
/// touches. `blocks` is a bounce buffer for the run, and `part` is the span of it that corresponds
/// to the tensor's bytes from `done` on.
template <class Visit>
void Disk::for_blocks_around(const Tensor& stored, const Visit& visit) {
  expect(file_.has_value(), "the spill file is open");
  bounce_.resize(bytes_with_alignment(kBounceBytes));
  const std::span<std::byte> memory(next_block(bounce_.data()), kBounceBytes);
  for (int64_t done = 0; done < stored.bytes();) {
    const int64_t offset = offset_of(stored) + done;
    const int64_t lead = offset % kBlock;
    const int64_t bytes = std::min(stored.bytes() - done, kBounceBytes - lead);
    visit(*file_, offset - lead, memory.first(round_up(lead + bytes, kBlock)),
          memory.subspan(lead, bytes), done);
    done += bytes;
  }
}

void Disk::upload(const void* from, const Tensor& to) {
  for_blocks_around(to, [&](SpillFile& file, int64_t offset, std::span<std::byte> blocks,
                            std::span<std::byte> part, int64_t done) {
    // The blocks at the two ends may also hold the neighbours' bytes.
    file.read(offset, blocks.first(kBlock)).get();
    file.read(offset + std::ssize(blocks) - kBlock, blocks.last(kBlock)).get();
    std::memcpy(part.data(), static_cast<const std::byte*>(from) + done, part.size());
    file.write(offset, blocks).get();
  });
}

void Disk::download(const Tensor& from, void* to) {
  for_blocks_around(from, [&](SpillFile& file, int64_t offset, std::span<std::byte> blocks,
                              std::span<std::byte> part, int64_t done) {
    file.read(offset, blocks).get();
    std::memcpy(static_cast<std::byte*>(to) + done, part.data(), part.size());
  });
}

}  // namespace megalith
