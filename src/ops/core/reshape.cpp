#include "ops/core/reshape.h"

#include <algorithm>

#include "kernels/copy.h"

namespace megalith {
namespace {

Tensor contiguous(Device& device, const Tensor& x) {
  if (x.is_contiguous()) return x;
  Tensor copy = device.empty_like(x);
  launch(device, Copy{.from = x, .to = {copy}});
  return copy;
}

}  // namespace

Value reshape(Context& context, const Value& x, Shape shape) {
  Value out{x.tensor.view(shape)};
  context.tape.record(out,
                      [&device = context.device, slot = x.slot, original = x.tensor.shape()](
                          const Tensor& gradient) { slot->give(device, gradient.view(original)); });
  return out;
}

Value slice(Context& context, const Value& x, const Box& box) {
  Device& device = context.device;
  Value out{contiguous(device, x.tensor.slice(box))};
  context.tape.record(
      out, [&device, slot = x.slot, whole = x.tensor.shape(), box](const Tensor& gradient) {
        const Tensor sum =
            zero_unless_adding(device, slot->destination(device, gradient.type(), whole));
        launch(device, Copy{.from = gradient, .to = {sum.slice(box), Write::kAdd}});
      });
  return out;
}

Values split(Context& context, const Value& x, const std::vector<int64_t>& widths) {
  Values parts;
  for (int64_t first = 0; const int64_t width : widths) {
    parts.push_back(slice(context, x, {0, first, {x.tensor.rows(), width}}));
    first += width;
  }
  return parts;
}

Value concat(Context& context, const Values& parts, Axis axis) {
  Device& device = context.device;
  std::vector<Box> boxes;
  Shape whole;
  for (const Value& part : parts) {
    const Shape shape = part.tensor.shape();
    const Box& box = boxes.emplace_back(axis == Axis::kRows ? Box{whole.rows, 0, shape}
                                                            : Box{0, whole.columns, shape});
    whole = {box.row + shape.rows, box.column + shape.columns};
  }
  Value out{device.empty(parts.front().tensor.type(), whole)};
  for (size_t i = 0; i < parts.size(); ++i)
    launch(device, Copy{.from = parts[i].tensor, .to = {out.tensor.slice(boxes[i])}});
  context.tape.record(out, [&device, slots = slots_of(parts), boxes](const Tensor& gradient) {
    for (size_t i = 0; i < slots.size(); ++i)
      slots[i]->give(device, contiguous(device, gradient.slice(boxes[i])));
  });
  return out;
}

// Each kernel doubles the copies, or halves their gradients, so it takes only log2(copies) kernels.
Value repeat(Context& context, const Value& x, int64_t copies) {
  Device& device = context.device;
  const int64_t width = x.tensor.columns();
  Value out{device.empty(x.tensor.type(), {x.tensor.rows(), copies * width})};
  launch(device, Copy{.from = x.tensor, .to = {out.tensor.column_range(0, width)}});
  for (int64_t done = width; done < copies * width; done *= 2) {
    const int64_t more = std::min(done, copies * width - done);
    launch(device, Copy{.from = out.tensor.column_range(0, more),
                        .to = {out.tensor.column_range(done, more)}});
  }
  context.tape.record(out, [&device, slot = x.slot, width, copies](Tensor gradient) {
    gradient = own(device, std::move(gradient));
    for (int64_t left = copies; left > 1; left -= left / 2) {
      const int64_t half = left / 2 * width;
      launch(device, Copy{.from = gradient.column_range(left * width - half, half),
                          .to = {gradient.column_range(0, half), Write::kAdd}});
    }
    slot->give(device, contiguous(device, gradient.column_range(0, width)));
  });
  return out;
}

}  // namespace megalith
