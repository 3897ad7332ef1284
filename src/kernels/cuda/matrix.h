// Tensors as kernels see them. Threads read and write groups of eight neighbours in a row, held as
// floats. A whole group on a 16-byte boundary moves in vector instructions and any other element by
// element, so one kernel serves every size and alignment, with the same order of sums.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "device/tensor.h"

namespace megalith::gpu {

inline constexpr int kGroup = 8;
inline constexpr int kVectorBytes = 16;

/// Calls `body` with a value of the C++ type of a compute type.
template <class Body>
void with_type(DType type, const Body& body) {
  if (type == DType::kBF16) return body(__nv_bfloat16{});
  if (type == DType::kF16) return body(__half{});
  body(float{});
}

template <class Number>
__device__ Number smaller(Number a, Number b) {
  return b < a ? b : a;
}

__host__ __device__ inline bool is_vector_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
}

struct Group {
  float values[kGroup];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

/// The group of `function(groups[i]...)`.
template <class Function, class... Groups>
__device__ Group map(const Function& function, const Groups&... groups) {
  Group result;
#pragma unroll
  for (int i = 0; i < kGroup; ++i) result[i] = function(groups[i]...);
  return result;
}

__device__ inline Group operator+(const Group& a, const Group& b) {
  return map([](float x, float y) { return x + y; }, a, b);
}

__device__ inline Group operator-(const Group& a, const Group& b) {
  return map([](float x, float y) { return x - y; }, a, b);
}

__device__ inline Group operator*(const Group& a, const Group& b) {
  return map([](float x, float y) { return x * y; }, a, b);
}

__device__ inline Group operator-(const Group& a, float b) {
  return map([b](float x) { return x - b; }, a);
}

__device__ inline Group operator*(const Group& a, float b) {
  return map([b](float x) { return x * b; }, a);
}

__device__ inline float sum(const Group& x) {
  return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
}

template <class T>
struct Matrix {
  T* data;  ///< Null for an operand that was left out.
  int64_t rows;
  int64_t columns;
  int64_t stride;

  __device__ explicit operator bool() const { return data != nullptr; }
  __device__ T& at(int64_t row, int64_t column) const { return data[row * stride + column]; }

  __host__ __device__ Matrix row_range(int64_t first, int64_t count) const {
    return {data + first * stride, count, columns, stride};
  }

  __host__ __device__ Matrix column_range(int64_t first, int64_t count) const {
    return {data + first, rows, count, stride};
  }

  /// The group that starts at an element. Places past the end of the row hold `padding`.
  __device__ Group load(int64_t row, int64_t column, float padding = 0) const {
    const T* from = &at(row, column);
    Group group;
    if (is_vector(from, column)) {
      const Vector vector = *reinterpret_cast<const Vector*>(from);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) group[i] = static_cast<float>(vector.values[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        group[i] = column + i < columns ? static_cast<float>(from[i]) : padding;
      }
    }
    return group;
  }

  /// Rounds to the nearest even value, and leaves out what lies past the end of the row.
  __device__ void store(int64_t row, int64_t column, const Group& group) const {
    T* to = &at(row, column);
    Vector vector;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) vector.values[i] = static_cast<T>(group[i]);
    if (is_vector(to, column)) {
      *reinterpret_cast<Vector*>(to) = vector;
    } else {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (column + i < columns) to[i] = vector.values[i];
      }
    }
  }

  /// Stores the group, or adds it to what is there.
  __device__ void write(int64_t row, int64_t column, const Group& group, bool adds) const {
    store(row, column, adds ? load(row, column) + group : group);
  }

 private:
  struct alignas(kVectorBytes) Vector {
    T values[kGroup];
  };

  __device__ bool is_vector(const T* address, int64_t column) const {
    return column + kGroup <= columns && is_vector_aligned(address);
  }
};

template <class T>
Matrix<T> matrix(const Tensor& tensor) {
  return {tensor.data<T>(), tensor.rows(), tensor.columns(), tensor.stride()};
}

}  // namespace megalith::gpu
