// The null GPU: a CUDA runtime, cuBLASLt and NCCL that only count, with no memory behind their
// addresses, and the real cuDNN, which plans and compiles but runs nothing. A job of any size takes
// seconds on it. It shows routes, memory, launches and waits, and checks no numbers.
//
// NULL_GPU names the GPU: h100 or a100. Each time the host waits, the counts so far are added as a
// line of JSON to the file NULL_GPU_TRACE, whose name ends in the rank under Open MPI.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

namespace megalith::null_gpu {

struct Model {
  const char* name;
  int capability;
  int multiprocessors;
  int shared_bytes;  ///< The most for one block.
  int cache_bytes;
  int64_t memory_bytes;
};

inline const Model& model() {
  static constexpr Model kH100{"Null H100", 90, 132, 232448, 50 << 20, int64_t{81079} << 20};
  static constexpr Model kA100{"Null A100", 80, 108, 166912, 40 << 20, int64_t{81050} << 20};
  const char* name = std::getenv("NULL_GPU");
  return name != nullptr && std::string_view(name) == "a100" ? kA100 : kH100;
}

void count(const std::string& what, int64_t amount = 1);

}  // namespace megalith::null_gpu
