// The calls of the CUDA runtime that are the same on the emulated GPU and on the null GPU. Each of
// the two includes this file once, in its runtime.cpp.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdlib>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,misc-definitions-in-headers)

cudaError_t cudaGetLastError() { return cudaSuccess; }

static thread_local int gpu_of_thread = 0;

cudaError_t cudaSetDevice(int device) {
  gpu_of_thread = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = gpu_of_thread;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* /*lowest*/, int* highest) {
  *highest = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name,misc-definitions-in-headers)
