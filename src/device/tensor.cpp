#include "device/tensor.h"

#include <utility>

#include "base/error.h"

namespace megalith {

Tensor::Tensor(std::shared_ptr<std::byte> storage, DType type, Shape shape)
    : storage_(std::move(storage)),
      data_(storage_.get()),
      type_(type),
      element_bytes_(size_of(type)),
      shape_(shape),
      stride_(shape.columns) {}

Tensor Tensor::slice(const Box& box) const {
  expect(box.row >= 0 && box.shape.rows >= 0 && box.row + box.shape.rows <= rows() &&
             box.column >= 0 && box.shape.columns >= 0 &&
             box.column + box.shape.columns <= columns(),
         "a slice lies inside its tensor");
  Tensor part = *this;
  part.data_ = data<std::byte>(box.row, box.column);
  part.shape_ = box.shape;
  return part;
}

Tensor Tensor::row_range(int64_t first, int64_t count) const {
  return slice({first, 0, {count, columns()}});
}

Tensor Tensor::column_range(int64_t first, int64_t count) const {
  return slice({0, first, {rows(), count}});
}

Tensor Tensor::view(Shape shape, int64_t first) const {
  expect(is_contiguous() && first >= 0 && first + shape.size() <= size(),
         "a view lies inside a contiguous tensor");
  Tensor part = *this;
  part.data_ = data<std::byte>(0, first);
  part.shape_ = shape;
  part.stride_ = shape.columns;
  return part;
}

}  // namespace megalith
