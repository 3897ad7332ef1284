// Tensors as kernels see them. Threads read and write groups of eight neighbours in a row, held as
// floats. A whole group on a 16-byte boundary moves in vector instructions and any other element by
// element, so one kernel serves every size and alignment, with the same order of sums.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "device/tensor.h"
#include "kernels/gpu/language.h"

namespace megalith::gpu {

inline constexpr int kGroup = 8;
inline constexpr int kVectorBytes = 16;
inline constexpr float kLog2OfE = 1.4426950409F;

/// Calls `body` with a value of the C++ type of a compute type.
template <class Body>
void with_type(DType type, const Body& body) {
  if (type == DType::kBF16) return body(Bf16{});
  if (type == DType::kF16) return body(Half{});
  body(float{});
}

template <class Number>
__device__ Number smaller(Number a, Number b) {
  return b < a ? b : a;
}

template <class Number>
__device__ Number larger(Number a, Number b) {
  return b > a ? b : a;
}

__device__ inline float fast_exp(float x) { return fast_exp2(x * kLog2OfE); }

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

/// A group from each of several matrices, or from each of the equal parts of one.
template <int kCount>
struct PartGroups {
  static constexpr int kParts = kCount;

  Group of[kCount];
};

template <class To, class From>
__device__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

/// Rounds two numbers to a 16-bit type.
template <class T>
__device__ uint32_t pack_pair(float low, float high) {
  return same_bits<uint32_t>(round_pair<T>(low, high));
}

/// A group as memory holds it. A thread waits for a load only when it unpacks the result, so it can
/// have several under way.
template <class T>
struct alignas(kVectorBytes) Packed {
  static constexpr int kWords = kGroup * sizeof(T) / sizeof(uint32_t);

  uint32_t words[kWords];

  /// Rounds to the nearest even value.
  __device__ static Packed of(const Group& group) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        packed.words[i] = same_bits<uint32_t>(group[i]);
      } else {
        packed.words[i] = pack_pair<T>(group[2 * i], group[2 * i + 1]);
      }
    }
    return packed;
  }

  __device__ T operator[](int i) const {
    if constexpr (std::is_same_v<T, float>) {
      return same_bits<float>(words[i]);
    } else {
      return same_bits<T>(static_cast<uint16_t>(words[i / 2] >> i % 2 * 16));
    }
  }

  __device__ Group unpack() const {
    Group group;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if constexpr (std::is_same_v<T, Bf16>) {
        group[i] = same_bits<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000);
      } else {
        group[i] = static_cast<float>((*this)[i]);
      }
    }
    return group;
  }
};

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

  /// The group that starts at an element. Elements past the end of the row hold `padding`.
  __device__ Group load(int64_t row, int64_t column, float padding = 0) const {
    const T* from = &at(row, column);
    if (is_vector(from, column))
      return Packed<T>(*reinterpret_cast<const Packed<T>*>(from)).unpack();
    return load_elements(from, column, padding);
  }

  /// The same, not yet unpacked. The padding is rounded to T.
  __device__ Packed<T> fetch(int64_t row, int64_t column, float padding = 0) const {
    const T* from = &at(row, column);
    if (is_vector(from, column)) return *reinterpret_cast<const Packed<T>*>(from);
    return Packed<T>::of(load_elements(from, column, padding));
  }

  /// Leaves out what lies past the end of the row.
  __device__ void put(int64_t row, int64_t column, const Packed<T>& packed) const {
    T* to = &at(row, column);
    if (is_vector(to, column)) {
#pragma unroll
      for (int i = 0; i < Packed<T>::kWords; i += 4)
        store_vector(reinterpret_cast<uint32_t*>(to) + i, packed.words + i);
    } else {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (column + i < columns) to[i] = packed[i];
      }
    }
  }

  __device__ void store(int64_t row, int64_t column, const Group& group) const {
    put(row, column, Packed<T>::of(group));
  }

  /// Stores the group, or adds it to what is there.
  __device__ void write(int64_t row, int64_t column, const Group& group, bool adds) const {
    store(row, column, adds ? load(row, column) + group : group);
  }

 private:
  __device__ Group load_elements(const T* from, int64_t column, float padding) const {
    Group group;
#pragma unroll
    for (int i = 0; i < kGroup; ++i)
      group[i] = column + i < columns ? static_cast<float>(from[i]) : padding;
    return group;
  }

  __device__ bool is_vector(const T* address, int64_t column) const {
    return column + kGroup <= columns && is_vector_aligned(address);
  }
};

/// The dot product of one row of `a` and the same row of `b`, computed by one thread.
template <class T>
__device__ float dot_of_rows(const Matrix<T>& a, const Matrix<T>& b, int64_t row) {
  float total = 0;
  for (int64_t at = 0; at < a.columns; at += kGroup)
    total += sum(a.load(row, at) * b.load(row, at));
  return total;
}

template <class T>
Matrix<T> matrix(const Tensor& tensor) {
  return {tensor.data<T>(), tensor.rows(), tensor.columns(), tensor.stride()};
}

}  // namespace megalith::gpu
