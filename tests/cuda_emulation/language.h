// What nvcc adds to C++. This is included ahead of each .cu file.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.

// A block's threads share one host thread.
#define __shared__ thread_local

#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <map>
#include <type_traits>

#include "fibers.h"
#include "machine.h"

#undef __launch_bounds__
#define __launch_bounds__(...)

inline const auto& threadIdx = megalith::emulation::position.thread;
inline const auto& blockIdx = megalith::emulation::position.block;
inline const auto& blockDim = megalith::emulation::position.threads;
inline const auto& gridDim = megalith::emulation::position.blocks;

inline void __syncthreads() { megalith::emulation::wait_for_block(); }

template <class T>
T __shfl_sync(unsigned /*all_lanes*/, T value, int lane) {
  return megalith::emulation::values_of_lanes(value)[lane];
}

template <class T>
T __shfl_xor_sync(unsigned all_lanes, T value, int distance) {
  return __shfl_sync(all_lanes, value, threadIdx.x % megalith::emulation::kLanes ^ distance);
}

inline unsigned __ballot_sync(unsigned /*all_lanes*/, bool vote) {
  const auto& votes = megalith::emulation::values_of_lanes(vote);
  unsigned bits = 0;
  for (size_t lane = 0; lane < votes.size(); ++lane) bits |= unsigned{votes[lane]} << lane;
  return bits;
}

#ifndef __clang__
inline void __builtin_assume(bool fact) {
  if (!fact) __builtin_trap();
}
#endif

inline int __ffs(int bits) { return __builtin_ffs(bits); }

/// The dynamic shared memory that a kernel may have: 48 KiB until it asks for more.
template <class... Parameters>
size_t& shared_limit_of(void (*kernel)(Parameters...)) {
  static std::map<void (*)(Parameters...), size_t> limits;
  return limits.try_emplace(kernel, 48 * 1024).first->second;
}

template <class... Parameters>
cudaError_t set_shared_limit(void (*kernel)(Parameters...), cudaFuncAttribute, int bytes) {
  if (bytes > megalith::emulation::kMaxSharedBytes) return cudaErrorInvalidValue;
  shared_limit_of(kernel) = bytes;
  return cudaSuccess;
}

template <class... Parameters>
cudaError_t queue_emulated(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                           const std::type_identity_t<Parameters>&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a launch copies bytes");
  const unsigned blocks = config->gridDim.x;
  const unsigned threads = config->blockDim.x;
  const size_t shared_bytes = config->dynamicSmemBytes;
  if (blocks == 0 || threads == 0 || threads > 1024) return cudaErrorInvalidConfiguration;
  if (shared_bytes > shared_limit_of(kernel)) return cudaErrorInvalidValue;
  config->stream->queue.emplace_back([=] {
    megalith::emulation::run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments...); });
  });
  return cudaSuccess;
}

#define cudaFuncSetAttribute set_shared_limit
#define cudaLaunchKernelEx queue_emulated

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
