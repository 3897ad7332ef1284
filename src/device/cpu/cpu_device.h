// The host's cores as a device. Its work is done by the time that a launch returns.
#pragma once

#include "device/device.h"

namespace megalith {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads);

  std::string description() const override;
  int64_t capacity_bytes() const override;
  void upload(const void* from, const Tensor& to) override;
  void download(const Tensor& from, void* to) override;

  int threads() const { return threads_; }

  /// Makes a library's next OpenMP regions run on this device's threads.
  void set_openmp_threads() const;

  /// Calls `body(task, scratch)` for every task below `count`, on all threads and in any order.
  /// `scratch` is `scratch_floats` of the workspace for that thread alone. `body` must not throw.
  template <class Body>
  void run_tasks(int64_t count, int64_t scratch_floats, const Body& body) {
    run_erased(count, scratch_floats, &body, [](const void* erased, int64_t task, float* scratch) {
      (*static_cast<const Body*>(erased))(task, scratch);
    });
  }

  /// The workspace that run_tasks() takes.
  int64_t scratch_bytes(int64_t count, int64_t scratch_floats) const;

 private:
  using Call = void (*)(const void* body, int64_t task, float* scratch);

  void run_erased(int64_t count, int64_t scratch_floats, const void* body, Call call);

  int threads_;
};

/// Shortens OpenMP's busy wait at barriers, unless the user has set a wait policy. The default of
/// several milliseconds can slow a small model a hundredfold when another process shares the cores.
/// OpenMP reads its settings at load time, so this re-executes the program: call it first.
void limit_spinning(char** arguments);

}  // namespace megalith
