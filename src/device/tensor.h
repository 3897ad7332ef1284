// A view of a row-major matrix in a device's memory. Copies and slices share the storage, which
// goes back to the arena with the last of them. Constness is the view's, not the elements'.
#pragma once

#include <cstddef>
#include <memory>

#include "base/dtype.h"
#include "base/shape.h"

namespace megalith {

class Tensor {
 public:
  /// A null tensor, which marks an optional operand as absent.
  Tensor() = default;
  Tensor(std::shared_ptr<std::byte> storage, DType type, Shape shape);

  /// A view of memory that something else keeps alive, such as a device's workspace.
  static Tensor borrow(void* data, DType type, Shape shape) {
    return {{std::shared_ptr<std::byte>(), static_cast<std::byte*>(data)}, type, shape};
  }

  explicit operator bool() const { return storage_ != nullptr; }

  DType type() const { return type_; }
  Shape shape() const { return shape_; }
  int64_t rows() const { return shape_.rows; }
  int64_t columns() const { return shape_.columns; }
  int64_t size() const { return shape_.size(); }
  int64_t bytes() const { return size() * element_bytes_; }

  /// Elements from one row to the next.
  int64_t stride() const { return stride_; }
  bool is_contiguous() const { return stride_ == columns() || rows() <= 1; }

  /// Whether no other tensor shares the storage, so that it may be overwritten.
  bool is_sole_owner() const { return storage_.use_count() == 1; }

  /// The address of an element on the device; null for a null tensor.
  template <class T = void>
  T* data(int64_t row = 0, int64_t column = 0) const {
    void* address = data_ + (row * stride_ + column) * element_bytes_;
    return static_cast<T*>(address);
  }

  Tensor slice(const Box& box) const;
  Tensor row_range(int64_t first, int64_t count) const;
  Tensor column_range(int64_t first, int64_t count) const;

  /// The elements of a contiguous tensor from `first` on, seen as a matrix of another shape.
  Tensor view(Shape shape, int64_t first = 0) const;

 private:
  std::shared_ptr<std::byte> storage_;
  std::byte* data_ = nullptr;
  DType type_ = DType::kF32;
  int64_t element_bytes_ = 0;
  Shape shape_;
  int64_t stride_ = 0;
};

/// Where the elements of some tensors are kept: a Device's memory, or a file. This is all that
/// saving and loading need.
class TensorMemory {
 public:
  virtual ~TensorMemory() = default;

  /// Copies from host memory to a contiguous tensor. A device queues the copy without waiting for
  /// earlier work. The host memory can be reused on return.
  virtual void upload(const void* from, const Tensor& to) = 0;
  /// Waits for all earlier work, and copies a contiguous tensor to host memory.
  virtual void download(const Tensor& from, void* to) = 0;
};

}  // namespace megalith
