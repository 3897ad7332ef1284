#include "harness.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <random>
#include <utility>

#include "base/fp8.h"

namespace megalith {
namespace {

constexpr int64_t kGuardElements = 256;

// Repeated, this byte is NaN in every floating type.
constexpr unsigned char kNanByte = 0xff;
// Around outputs NaN would hide a stray addition, and this tiny number does not.
constexpr unsigned char kTinyByte = 0x01;

std::vector<unsigned char> encode(const Matrix& values, DType type) {
  std::vector<unsigned char> bytes(values.shape().size() * size_of(type));
  std::vector<double> numbers;
  numbers.reserve(values.shape().size());
  for (int64_t i = 0; i < values.rows(); ++i) {
    for (int64_t j = 0; j < values.columns(); ++j) numbers.push_back(values(i, j).value);
  }
  if (type == DType::kF64) {
    std::memcpy(bytes.data(), numbers.data(), bytes.size());
  } else if (type == DType::kI64) {
    std::memcpy(bytes.data(), std::vector<int64_t>(numbers.begin(), numbers.end()).data(),
                bytes.size());
  } else if (is_fp8(type)) {
    for (size_t i = 0; i < bytes.size(); ++i)
      bytes[i] = to_fp8(static_cast<float>(numbers[i]), type);
  } else {
    narrow(std::vector<float>(numbers.begin(), numbers.end()).data(), bytes.data(), type,
           std::ssize(numbers));
  }
  return bytes;
}

template <class T>
Matrix matrix_of(const void* elements, Shape shape) {
  return {
      shape, [&](int64_t i, int64_t j) {
        return Number{static_cast<double>(static_cast<const T*>(elements)[i * shape.columns + j])};
      }};
}

bool admits(Number expected, double actual, DType type) {
  if (std::isnan(expected.value)) return std::isnan(actual);
  if (std::isinf(expected.value)) return actual == expected.value;
  // Kernels may treat fp32's subnormal numbers as zero.
  const double error = expected.error + std::numeric_limits<float>::min();
  return rounded(expected.value - error, type) <= actual &&
         actual <= rounded(expected.value + error, type);
}

}  // namespace

void PrintTo(const Setting& setting, std::ostream* out) {
  *out << setting.platform.name << '_' << name_of(setting.type);
}

std::vector<Setting> settings(const std::vector<DType>& types) {
  std::vector<Setting> all;
  for (const Platform& platform : platforms()) {
    for (const DType type : types) all.push_back({platform, type});
  }
  return all;
}

KernelTest::KernelTest() : devices_(GetParam().platform.open()) {}

Matrix KernelTest::random(Shape shape, double stddev, double mean) {
  std::mt19937_64 engine(++draws_);
  std::normal_distribution normal(mean, stddev);
  return rounded({shape, [&](int64_t, int64_t) { return Number{normal(engine)}; }}, type());
}

std::vector<int64_t> KernelTest::random_indices(int64_t count, int64_t limit) {
  std::mt19937_64 engine(++draws_);
  std::vector<int64_t> values(count);
  for (int64_t& value : values) value = static_cast<int64_t>(engine() % limit);
  return values;
}

void KernelTest::for_each_shape(const std::function<void(Shape)>& body) {
  using enum Alignment;
  const std::pair<Shape, Alignment> cases[] = {
      {{1, 1}, kUnaligned},    {{17, 1}, kAligned},    {{2049, 7}, kUnaligned},
      {{127, 96}, kAligned},   {{17, 96}, kUnaligned}, {{3, 1600}, kAligned},
      {{1, 2048}, kUnaligned}, {{5, 2048}, kAligned},  {{2, 4099}, kUnaligned}};
  for (const auto& [shape, alignment] : cases) {
    SCOPED_TRACE(fmt::format("shape [{}, {}]", shape.rows, shape.columns));
    align(alignment);
    body(shape);
  }
}

void KernelTest::for_each_alignment(const std::function<void()>& body) {
  for (const Alignment alignment : {Alignment::kAligned, Alignment::kUnaligned}) {
    SCOPED_TRACE(alignment == Alignment::kAligned ? "aligned" : "unaligned");
    align(alignment);
    body();
  }
}

Tensor KernelTest::input(const Matrix& values, Form form) {
  return place(encode(values, form.type).data(), values.shape(), form, false);
}

Tensor KernelTest::input_bytes(const void* bytes, DType type, Shape shape) {
  // Bytes stand for a struct, which needs the alignment of its members.
  const Alignment alignment = std::exchange(alignment_, Alignment::kAligned);
  Tensor tensor = place(bytes, shape, {type}, false);
  alignment_ = alignment;
  return tensor;
}

Tensor KernelTest::indices(const std::vector<int64_t>& values, int64_t columns) {
  return place(values.data(), {std::ssize(values) / columns, columns}, {DType::kI64}, false);
}

Tensor KernelTest::in_place(const Matrix& values, Form form) {
  return place(encode(values, form.type).data(), values.shape(), form, true);
}

Tensor KernelTest::output(Shape shape, Form form) {
  return place(Bytes(shape.size() * size_of(form.type), kNanByte).data(), shape, form, true);
}

Destination KernelTest::destination(Write write, const Matrix& before, Form form) {
  return {write == Write::kAdd ? in_place(before, form) : output(before.shape(), form), write};
}

Tensor KernelTest::place(const void* bytes, Shape shape, Form form, bool is_written) {
  const bool aligned = alignment_ == Alignment::kAligned;
  // One in three stays aligned, for a kernel that judges all its operands by one.
  constexpr int64_t kShifts[] = {1, 0, 3};
  const int64_t first = kGuardElements + (aligned ? 0 : kShifts[buffers_.size() % 3]);
  const int64_t gap = form.strided ? (aligned ? 16 : 3) : 0;
  const Shape padded = {shape.rows, shape.columns + gap};
  const int64_t element = size_of(form.type);

  Buffer buffer{.start = first * element, .is_written = is_written};
  buffer.whole = devices_[0]->empty(form.type, {1, first + padded.size() + kGuardElements});
  buffer.operand = buffer.whole.view(padded, first).column_range(0, shape.columns);
  buffer.before.assign(buffer.whole.bytes(), is_written ? kTinyByte : kNanByte);
  const int64_t row_bytes = shape.columns * element;
  for (int64_t row = 0; row < shape.rows; ++row) {
    std::memcpy(&buffer.before[buffer.start + row * padded.columns * element],
                static_cast<const unsigned char*>(bytes) + row * row_bytes, row_bytes);
  }
  return buffers_.emplace_back(std::move(buffer)).operand;
}

KernelTest::Bytes KernelTest::download(const Tensor& tensor) {
  Bytes bytes(tensor.bytes());
  if (tensor.is_contiguous()) {
    devices_[0]->download(tensor, bytes.data());
    return bytes;
  }
  const int64_t row_bytes = tensor.bytes() / tensor.rows();
  for (int64_t row = 0; row < tensor.rows(); ++row) {
    devices_[0]->download(tensor.row_range(row, 1), &bytes[row * row_bytes]);
  }
  return bytes;
}

bool KernelTest::keeps_bounds(const Buffer& buffer, Bytes after) {
  const Tensor& operand = buffer.operand;
  const int64_t element = size_of(operand.type());
  for (int64_t row = 0; buffer.is_written && row < operand.rows(); ++row) {
    const int64_t start = buffer.start + row * operand.stride() * element;
    std::memcpy(&after[start], &buffer.before[start], operand.columns() * element);
  }
  return after == buffer.before;
}

void KernelTest::run_on_each(const std::function<void(Device&)>& launch_on) {
  const std::vector<Buffer> buffers = std::exchange(buffers_, {});
  std::vector<Bytes> first_results;
  for (const std::shared_ptr<Device>& device : devices_) {
    for (const Buffer& buffer : buffers) device->upload(buffer.before.data(), buffer.whole);
    launch_on(*device);
    for (size_t i = 0; i < buffers.size(); ++i) {
      Bytes after = download(buffers[i].whole);
      if (i < first_results.size()) {
        EXPECT_TRUE(after == first_results[i])
            << "operand " << i << " has other bits when repeated on " << device->description();
      } else {
        EXPECT_TRUE(keeps_bounds(buffers[i], after))
            << "operand " << i << (buffers[i].is_written ? " is overrun" : " is not only read");
        first_results.push_back(std::move(after));
      }
    }
  }
}

Matrix KernelTest::read(const Tensor& tensor) {
  const Bytes bytes = download(tensor);
  if (tensor.type() == DType::kF64) return matrix_of<double>(bytes.data(), tensor.shape());
  if (tensor.type() == DType::kI64) return matrix_of<int64_t>(bytes.data(), tensor.shape());
  std::vector<float> floats(tensor.size());
  if (is_fp8(tensor.type())) {
    for (size_t i = 0; i < bytes.size(); ++i) floats[i] = from_fp8(bytes[i], tensor.type());
  } else {
    widen(bytes.data(), tensor.type(), floats.data(), tensor.size());
  }
  return matrix_of<float>(floats.data(), tensor.shape());
}

testing::AssertionResult KernelTest::holds(const Tensor& tensor, const Matrix& expected) {
  if (tensor.shape() != expected.shape()) return testing::AssertionFailure() << "the shapes differ";
  const Matrix actual = read(tensor);
  std::string first_fault;
  int64_t faults = 0;
  for (int64_t i = 0; i < actual.rows(); ++i) {
    for (int64_t j = 0; j < actual.columns(); ++j) {
      if (admits(expected(i, j), actual(i, j).value, tensor.type()) || faults++ > 0) continue;
      first_fault = fmt::format("({}, {}) is {:.9g}, not the {} of {:.9g} +- {:.2g}", i, j,
                                actual(i, j).value, name_of(tensor.type()), expected(i, j).value,
                                expected(i, j).error);
    }
  }
  if (faults == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << fmt::format("{} of {} are wrong; {}", faults, tensor.size(), first_fault);
}

testing::AssertionResult KernelTest::holds(const Destination& destination, const Matrix& before,
                                           const Matrix& result) {
  return holds(destination.tensor, destination.adds() ? before + result : result)
         << (destination.adds() ? ", when adding" : ", when overwriting");
}

testing::AssertionResult KernelTest::equals(const Tensor& tensor, const Matrix& expected) {
  const Matrix actual = read(tensor);
  for (int64_t i = 0; i < actual.rows(); ++i) {
    for (int64_t j = 0; j < actual.columns(); ++j) {
      const double right = j < expected.columns() ? expected(i, j).value : 0;
      if (actual(i, j).value == right) continue;
      return testing::AssertionFailure()
             << fmt::format("({}, {}) is {}, not {}", i, j, actual(i, j).value, right);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace megalith
