// A processor with its memory and one ordered queue of work. It must outlive its tensors.
#pragma once

#include <span>
#include <string>

#include "device/arena.h"
#include "device/hardware.h"
#include "device/postponed_work.h"
#include "device/tensor.h"

namespace megalith {

class CpuDevice;
class DryDevice;
class GemmTuner;
class GpuDevice;
class Profile;

/// Where a device's memory comes from.
struct Arenas {
  std::unique_ptr<Arena> tensors;
  /// Optional. In an arena of its own, the workspace grows in place and moves no tensor.
  std::unique_ptr<Arena> workspace;
};

class Device : public TensorMemory {
 public:
  DeviceKind kind() const { return kind_; }
  bool is_gpu() const { return kind_ != DeviceKind::kCpu; }

  /// Null for a real device.
  virtual DryDevice* as_dry() { return nullptr; }

  /// For messages: "cpu (2 threads)".
  virtual std::string description() const = 0;

  /// The device's total memory.
  virtual int64_t capacity_bytes() const = 0;

  virtual Hardware hardware() const { return {.kind = kind_, .memory_bytes = capacity_bytes()}; }

  /// CUDA has a current GPU for each thread. Call this before using the device from a thread that
  /// did not open it, or after other code may have chosen another GPU.
  virtual void make_current() {}

  /// Whether it has instructions that multiply FP8.
  virtual bool has_fp8() const { return false; }

  /// Null if the device has only one algorithm for each GEMM.
  virtual GemmTuner* gemm_tuner() { return nullptr; }

  /// On a GPU, tells the user once why attention does not use the vendor's library.
  virtual void note_attention_fallback(const std::string& /*reason*/) {}

  /// A tensor from the arena, with undefined contents.
  Tensor empty(DType type, Shape shape);
  Tensor empty_like(const Tensor& other) { return empty(other.type(), other.shape()); }

  /// A new int64 tensor that holds `values`, `columns` to a row.
  Tensor indices(std::span<const int64_t> values, int64_t columns = 1);

  /// Scratch memory for one kernel, valid until the next call. It grows to the largest request.
  void* workspace(int64_t bytes);
  int64_t workspace_bytes() const { return workspace_.bytes(); }

  /// Reserves the memory for a whole job now, if the device supports that.
  void reserve(int64_t bytes, int64_t of_which_workspace);

  MemoryUse memory() const;

  /// Runs any work that is already postponed, and postpones this instead.
  void postpone(PostponedWork work);

  /// Removes and returns the postponed work, if `result` is its result.
  PostponedWork take_postponed(const Tensor& result);

  /// Runs the postponed work. Launching a kernel and starting a collective do so first, so only
  /// code that reads a tensor in another way needs to call it.
  void run_postponed();

  /// Discards the postponed work after a failure.
  void drop_postponed() { postponed_ = {}; }

  /// Whether collectives run beside the kernels that follow. A GPU's GEMMs then leave room for
  /// them.
  bool overlaps_collectives() const { return overlaps_collectives_; }
  void set_overlaps_collectives(bool overlaps) { overlaps_collectives_ = overlaps; }

  /// Null unless the device is being profiled.
  Profile* profile() const { return profile_; }

 protected:
  Device(DeviceKind kind, Arena::Reserve reserve, int64_t chunk_bytes);
  Device(DeviceKind kind, Arenas arenas);

 private:
  friend class Profile;

  DeviceKind kind_;
  Arenas arenas_;
  Tensor workspace_;
  PostponedWork postponed_;
  bool overlaps_collectives_ = false;
  Profile* profile_ = nullptr;
};

/// Downcasts for code that sees only the declarations above. The kind must match.
CpuDevice& as_cpu(Device& device);
GpuDevice& as_gpu(Device& device);

}  // namespace megalith
