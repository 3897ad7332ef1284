#include "kernels/grouped_gemm.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness.h"

namespace megalith {
namespace {

/// Layers of `inputs` to `outputs` features. The rows before and after all groups are nobody's.
struct GroupSizes {
  std::vector<int64_t> offsets;
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
  int64_t gap;  ///< Elements between the matrices of a stack.

  int64_t groups() const { return std::ssize(offsets) - 1; }
  bool is_empty(int64_t group) const { return offsets[group] == offsets[group + 1]; }

  Matrix rows_of(const Matrix& x, int64_t group) const {
    return x.row_range(offsets[group], offsets[group + 1] - offsets[group]);
  }
};

class GroupedGemmTest : public KernelTest {
 protected:
  /// Empty groups come first, between others, last and alone. No group is whole tiles, and only the
  /// last three cases have a width or a gap that CUTLASS cannot take.
  void for_each_case(const std::function<void(const GroupSizes&)>& body) {
    std::vector<int64_t> many(65);
    for (size_t i = 1; i < many.size(); ++i) many[i] = many[i - 1] + (i % 16 == 1 ? 3 : 0);
    const GroupSizes cases[] = {{{0, 0, 1, 1, 134, 137, 137}, 140, 72, 40, 128},
                                {{0, 5}, 5, 8, 136, 0},
                                {{0, 0, 0}, 3, 16, 8, 8},
                                {many, 12, 8, 16, 16},
                                {{2, 67, 67, 70}, 71, 65, 67, 5},
                                {{0, 2, 3}, 3, 1, 1, 0},
                                {{0, 2, 9}, 9, 8, 8, 2}};
    for_each_alignment([&] {
      for (const GroupSizes& sizes : cases) {
        SCOPED_TRACE(fmt::format("{} to {} at {}", sizes.inputs, sizes.outputs, sizes.offsets));
        body(sizes);
      }
    });
  }

  /// With NaN in the rows of no group, which spoils any result that reads them.
  Matrix random_rows(const GroupSizes& sizes, int64_t columns) {
    Matrix x({sizes.rows, columns}, kNan);
    x.paste(sizes.offsets[0], 0, random({sizes.offsets.back() - sizes.offsets[0], columns}));
    return x;
  }

  std::vector<Matrix> random_matrices(const GroupSizes& sizes, Shape shape) {
    std::vector<Matrix> matrices;
    matrices.reserve(sizes.groups());
    for (int64_t group = 0; group < sizes.groups(); ++group) matrices.push_back(random(shape));
    return matrices;
  }

  /// One row, with NaN in the gaps.
  static Matrix flattened(const std::vector<Matrix>& matrices, int64_t gap) {
    const Shape shape = matrices[0].shape();
    const int64_t stride = shape.size() + gap;
    return {{1, std::ssize(matrices) * stride - gap}, [&](int64_t, int64_t i) {
              const int64_t at = i % stride;
              if (at >= shape.size()) return Number{kNan};
              return matrices[i / stride](at / shape.columns, at % shape.columns);
            }};
  }

  static MatrixStack stack_in(const Tensor& flat, const std::vector<Matrix>& matrices,
                              int64_t gap) {
    return {flat, matrices[0].shape(), std::ssize(matrices), matrices[0].shape().size() + gap};
  }

  MatrixStack input_stack(const std::vector<Matrix>& matrices, int64_t gap) {
    return stack_in(input(flattened(matrices, gap)), matrices, gap);
  }

  StackDestination destination_stack(Write write, const std::vector<Matrix>& before, int64_t gap) {
    return {stack_in(destination(write, flattened(before, gap), kFloats).tensor, before, gap),
            write};
  }

  void check_gemm(const GroupSizes& sizes, bool is_forward, bool has_biases) {
    const int64_t columns = is_forward ? sizes.outputs : sizes.inputs;
    const Matrix x = random_rows(sizes, is_forward ? sizes.inputs : sizes.outputs);
    const std::vector<Matrix> weights = random_matrices(sizes, {sizes.outputs, sizes.inputs});
    const std::vector<Matrix> biases = random_matrices(sizes, {1, columns});
    Matrix expected({sizes.rows, columns}, 7.0);
    const GroupedGemm kernel{.x = input(x),
                             .offsets = indices(sizes.offsets),
                             .weights = input_stack(weights, sizes.gap),
                             .transpose_weights = is_forward,
                             .biases = has_biases ? input_stack(biases, sizes.gap) : MatrixStack(),
                             .out = in_place(expected)};
    run(kernel);
    for (int64_t group = 0; group < sizes.groups(); ++group) {
      if (sizes.is_empty(group)) continue;
      const Matrix rows = sizes.rows_of(x, group);
      const Matrix result = matmul(rows, is_forward ? transposed(weights[group]) : weights[group]);
      expected.paste(sizes.offsets[group], 0, has_biases ? result + biases[group] : result);
    }
    EXPECT_TRUE(holds(kernel.out, expected));
  }

  void check_weight_gradients(const GroupSizes& sizes, Write write, bool has_biases) {
    const Matrix gradient = random_rows(sizes, sizes.outputs);
    const Matrix x = random_rows(sizes, sizes.inputs);
    std::vector<Matrix> weights = random_matrices(sizes, {sizes.outputs, sizes.inputs});
    std::vector<Matrix> biases = random_matrices(sizes, {1, sizes.outputs});
    GroupedGemmWeightGradient kernel{input(gradient), input(x), indices(sizes.offsets),
                                     destination_stack(write, weights, sizes.gap)};
    if (has_biases) kernel.biases = destination_stack(write, biases, sizes.gap);
    run(kernel);
    for (int64_t group = 0; group < sizes.groups(); ++group) {
      if (write == Write::kOverwrite) {
        weights[group] = Matrix(weights[group].shape(), 0.0);
        biases[group] = Matrix(biases[group].shape(), 0.0);
      }
      if (sizes.is_empty(group)) continue;
      const Matrix own = sizes.rows_of(gradient, group);
      weights[group] = weights[group] + matmul(transposed(own), sizes.rows_of(x, group));
      biases[group] = biases[group] + column_sums(own);
    }
    EXPECT_TRUE(holds(kernel.weights.stack.flat, flattened(weights, sizes.gap)));
    if (!has_biases) return;
    EXPECT_TRUE(holds(kernel.biases.stack.flat, flattened(biases, sizes.gap)));
  }
};

TEST_P(GroupedGemmTest, GivesEachGroupItsOwnWeightsAndBias) {
  for_each_case([&](const GroupSizes& sizes) {
    check_gemm(sizes, true, false);
    check_gemm(sizes, true, true);
  });
}

TEST_P(GroupedGemmTest, FindsTheInputsGradient) {
  for_each_case([&](const GroupSizes& sizes) { check_gemm(sizes, false, false); });
}

TEST_P(GroupedGemmTest, OverwritesTheWeightsGradientsWithZerosForEmptyGroups) {
  for_each_case(
      [&](const GroupSizes& sizes) { check_weight_gradients(sizes, Write::kOverwrite, true); });
}

TEST_P(GroupedGemmTest, AddsToTheWeightsGradients) {
  bool has_biases = false;
  for_each_case([&](const GroupSizes& sizes) {
    has_biases = !has_biases;
    check_weight_gradients(sizes, Write::kAdd, has_biases);
  });
}

RUN_IN_ALL_TYPES(GroupedGemmTest);

TEST(DryDevice, CountsAGroupedGemmAsOneLaunchOnAGpu) {
  constexpr int64_t kGroups = 64;
  constexpr Shape kEach = {24, 8};
  for (const DeviceKind kind : {DeviceKind::kCuda, DeviceKind::kCpu}) {
    DryDevice device({.kind = kind});
    const Tensor flat = device.empty(DType::kBF16, {1, kGroups * kEach.size()});
    launch(device, GroupedGemm{.x = device.empty(DType::kBF16, {1000, 24}),
                               .offsets = device.empty(DType::kI64, {kGroups + 1, 1}),
                               .weights = {flat, kEach, kGroups, kEach.size()},
                               .out = device.empty(DType::kBF16, {1000, 8})});
    EXPECT_EQ(device.cost().launches, kind == DeviceKind::kCuda ? 1 : kGroups);
    EXPECT_EQ(device.cost().flops, 2 * 1000 * 24 * 8);
    EXPECT_EQ(device.cost().bytes, 2 * (int64_t{1000} * (24 + 8) + flat.size()));
  }
}

}  // namespace
}  // namespace megalith
