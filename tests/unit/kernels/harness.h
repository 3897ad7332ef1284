// Runs a kernel's tests on every platform and in every compute type. A test makes its operands
// here, calls run(), and asks whether each output holds() its fp64 reference.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <ostream>
#include <vector>

#include "kernels/launch.h"
#include "matrix.h"
#include "platforms.h"

namespace megalith {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr DType kComputeTypes[] = {DType::kF32, DType::kBF16, DType::kF16};
inline constexpr Write kWrites[] = {Write::kOverwrite, Write::kAdd};

struct Setting {
  Platform platform;
  DType type;
};

/// As in a test's name: "AVX2_bf16".
void PrintTo(const Setting& setting, std::ostream* out);

/// Every platform with each of these types.
std::vector<Setting> settings(const std::vector<DType>& types);

#define RUN_IN_TYPES(Suite, ...)                                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(settings({__VA_ARGS__})), \
                           testing::PrintToStringParamName())
#define RUN_IN_ALL_TYPES(Suite) RUN_IN_TYPES(Suite, DType::kF32, DType::kBF16, DType::kF16)

/// Aligned tensors start on 256 bytes and their strides skip whole vectors, as fast paths need.
/// Of the unaligned ones, most start on an odd element.
enum class Alignment { kAligned, kUnaligned };

/// How a tensor is made.
struct Form {
  DType type;
  bool strided = false;
};

class KernelTest : public testing::TestWithParam<Setting> {
 protected:
  KernelTest();

  DType type() const { return GetParam().type; }
  Form plain() const { return {type()}; }
  Form strided() const { return {type(), true}; }
  static constexpr Form kFloats = {DType::kF32};
  static constexpr Form kIntegers = {DType::kI64};

  /// Normal numbers that the test's type holds exactly; the same ones in every run.
  Matrix random(Shape shape, double stddev = 1, double mean = 0);
  std::vector<int64_t> random_indices(int64_t count, int64_t limit);

  /// Calls `body` with [tokens, features] on both sides of every vector, block and task size.
  void for_each_shape(const std::function<void(Shape)>& body);
  void for_each_alignment(const std::function<void()>& body);
  void align(Alignment alignment) { alignment_ = alignment; }

  /// Operands of the next run(). NaN surrounds an input, so that a stray read spoils the result.
  Tensor input(const Matrix& values, Form form);
  Tensor input(const Matrix& values) { return input(values, plain()); }
  Tensor input_bytes(const void* bytes, DType type, Shape shape);
  Tensor indices(const std::vector<int64_t>& values, int64_t columns = 1);
  Tensor in_place(const Matrix& values, Form form);
  Tensor in_place(const Matrix& values) { return in_place(values, plain()); }

  /// Full of NaN, which shows wherever it is read or left out.
  Tensor output(Shape shape, Form form);
  Tensor output(Shape shape) { return output(shape, plain()); }

  /// Holds `before` if it is added to, and NaN otherwise.
  Destination destination(Write write, const Matrix& before, Form form);

  /// Launches the kernel on each of the platform's devices from the same operands. The test fails
  /// unless all give the same bits, and leave the inputs and the outputs' surroundings alone.
  template <class Kernel>
  void run(const Kernel& kernel) {
    run_on_each([&](Device& device) { launch(device, kernel); });
  }

  Matrix read(const Tensor& tensor);

  /// Whether each element is the rounding of some number within the error of the expected one.
  testing::AssertionResult holds(const Tensor& tensor, const Matrix& expected);

  /// The same for a destination that was made from `before` and then given `result`.
  testing::AssertionResult holds(const Destination& destination, const Matrix& before,
                                 const Matrix& result);

  /// Allows for no rounding. Columns beyond those of `expected` are padding, and must be zero.
  testing::AssertionResult equals(const Tensor& tensor, const Matrix& expected);

 private:
  using Bytes = std::vector<unsigned char>;

  /// An operand with the guard bytes before it, after it and between its rows.
  struct Buffer {
    Tensor whole;
    Tensor operand;
    int64_t start = 0;  ///< Of the operand, in bytes.
    bool is_written = false;
    Bytes before;
  };

  Tensor place(const void* bytes, Shape shape, Form form, bool is_written);
  Bytes download(const Tensor& tensor);
  void run_on_each(const std::function<void(Device&)>& launch_on);
  static bool keeps_bounds(const Buffer& buffer, Bytes after);

  Devices devices_;
  std::vector<Buffer> buffers_;
  Alignment alignment_ = Alignment::kAligned;
  uint64_t draws_ = 0;
};

}  // namespace megalith
