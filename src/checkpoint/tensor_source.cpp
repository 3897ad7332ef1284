#include "checkpoint/tensor_source.h"

#include <algorithm>

#include "base/bus_errors.h"
#include "base/error.h"
#include "base/integers.h"
#include "checkpoint/box_index.h"
#include "checkpoint/read_errors.h"

namespace megalith {
namespace {

constexpr int64_t kBandElements = kMiB;

/// Copies `part` of the global tensor, which `stored` holds, to rows that are `stride` apart.
void read_part(const StoredBox& stored, const Box& part, float* out, int64_t stride) {
  const StoredTensor& tensor = stored.tensor();
  const DType type = *tensor.type;
  const int64_t stored_stride = stored.stride > 0 ? stored.stride : stored.box.shape.columns;
  std::vector<float> spread;
  std::string narrow_values;
  const auto read_values = [&](int64_t first, int64_t count, float* to) {
    const std::string_view bytes =
        tensor.bytes.substr(first * size_of(type), count * size_of(type));
    if (type == DType::kF32) return read_mapped(stored.file->path(), bytes, to);
    narrow_values.resize(bytes.size());
    read_mapped(stored.file->path(), bytes, narrow_values.data());
    widen(narrow_values.data(), type, to, count);
  };
  const auto read_run = [&](int64_t line, int64_t place, int64_t count, float* to) {
    const int64_t first = stored.first + line * stored_stride + place * stored.step;
    if (stored.step == 1) return read_values(first, count, to);
    spread.resize((count - 1) * stored.step + 1);
    read_values(first, std::ssize(spread), spread.data());
    for (int64_t i = 0; i < count; ++i) to[i] = spread[i * stored.step];
  };
  const int64_t row = part.row - stored.box.row;
  const int64_t column = part.column - stored.box.column;
  const auto [rows, columns] = part.shape;
  if (!stored.is_transposed) {
    for (int64_t i = 0; i < rows; ++i) read_run(row + i, column, columns, out + i * stride);
    return;
  }
  constexpr int64_t kStrip = 16;  // Columns at a time, so that whole cache lines are written.
  std::vector<float> strip(kStrip * rows);
  for (int64_t first = 0; first < columns; first += kStrip) {
    const int64_t width = std::min(kStrip, columns - first);
    for (int64_t j = 0; j < width; ++j) read_run(column + first + j, row, rows, &strip[j * rows]);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < width; ++j) out[i * stride + first + j] = strip[j * rows + i];
    }
  }
}

void upload_rows(TensorMemory& memory, const std::byte* from, const Tensor& to) {
  if (to.is_contiguous()) return memory.upload(from, to);
  for (int64_t i = 0; i < to.rows(); ++i) {
    memory.upload(from + i * to.columns() * size_of(to.type()), to.row_range(i, 1));
  }
}

}  // namespace

void TensorSource::add(const std::string& name, Shape shape, std::vector<StoredBox> boxes) {
  std::vector<IndexedBox> index;
  index.reserve(boxes.size());
  for (const StoredBox& stored : boxes) index.push_back({stored.box, std::ssize(index)});
  if (!is_tiling(index, shape)) {
    refuse("{} is damaged: the boxes of the tensor {} do not cover it exactly once", origin_, name);
  }
  order_boxes(index);
  add(name, shape, [all = std::move(boxes), ordered = std::move(index)](const Box& wanted) {
    std::vector<StoredBox> found;
    for (const IndexedBox& entry : boxes_touching(ordered, wanted))
      found.push_back(all[entry.holder]);
    return found;
  });
}

void TensorSource::add(const std::string& name, Shape shape, Finder find) {
  tensors_[name] = {shape, std::move(find)};
}

void TensorSource::resize(const std::string& name, Shape shape) {
  Tiled& tensor = tensors_.at(name);
  tensor.find = [find = tensor.find, stored = Box{0, 0, tensor.shape}](const Box& wanted) {
    const Box part = intersect(wanted, stored);
    return part.shape.size() > 0 ? find(part) : std::vector<StoredBox>();
  };
  tensor.shape = shape;
  tensor.is_padded = true;
}

void TensorSource::replace(const std::string& name, const TensorSource& other,
                           const std::string& key) {
  other.require(key, tensors_.at(name).shape);
  tensors_.at(name) = other.tensors_.at(key);
}

std::map<std::string, Shape> TensorSource::shapes() const {
  std::map<std::string, Shape> all;
  for (const auto& [name, tensor] : tensors_) all[name] = tensor.shape;
  return all;
}

void TensorSource::require(const std::string& name, Shape shape) const {
  if (!has(name)) refuse("{} lacks the tensor {}", origin_, name);
  const Shape stored = tensors_.at(name).shape;
  if (stored != shape) {
    refuse("the tensor {} of {} has the shape [{}, {}], but the model needs [{}, {}]", name,
           origin_, stored.rows, stored.columns, shape.rows, shape.columns);
  }
}

void TensorSource::read(const std::string& name, const Box& box, float* out) const {
  expect(has(name) && lies_within(box, tensors_.at(name).shape), "a box lies in a stored tensor");
  if (tensors_.at(name).is_padded) std::fill_n(out, box.shape.size(), 0.0F);
  for (const StoredBox& stored : tensors_.at(name).find(box)) {
    const Box part = intersect(box, stored.box);
    const int64_t stride = box.shape.columns;
    float* corner = out + (part.row - box.row) * stride + (part.column - box.column);
    retry_reading([&] { read_part(stored, part, corner, stride); });
    stored.release_pages();
  }
  for (const auto& [part, factor, offset] : tensors_.at(name).scalings) {
    const Box both = intersect(box, part);
    for (int64_t i = 0; i < both.shape.rows; ++i) {
      float* row = out + (both.row - box.row + i) * box.shape.columns + both.column - box.column;
      for (int64_t j = 0; j < both.shape.columns; ++j)
        row[j] = static_cast<float>(factor * (row[j] + offset) - offset);
    }
  }
  if (const Term& term = tensors_.at(name).term) term(box, out);
}

void load_tensors(TensorMemory& memory, const TensorSource& source,
                  std::span<const PlacedTensor> tensors) {
  for (const PlacedTensor& tensor : tensors) source.require(tensor.name, tensor.placement.global);
  std::vector<float> values;
  std::vector<std::byte> bytes;
  for (const auto& [name, placement, local] : tensors) {
    for (const Piece& piece : placement.pieces) {
      for (const Box& band : bands_of(piece.global)) {
        const Tensor to =
            local.slice(piece.local).row_range(band.row - piece.global.row, band.shape.rows);
        values.resize(to.size());
        bytes.resize(to.bytes());
        source.read(name, band, values.data());
        narrow(values.data(), bytes.data(), to.type(), to.size());
        upload_rows(memory, bytes.data(), to);
      }
    }
  }
}

std::vector<Box> bands_of(const Box& box) {
  const auto [rows, columns] = box.shape;
  const int64_t most = divide_up(kBandElements, columns);
  std::vector<Box> bands;
  for (int64_t done = 0; done < rows; done += most) {
    bands.push_back({box.row + done, box.column, {std::min(most, rows - done), columns}});
  }
  return bands;
}

}  // namespace megalith
