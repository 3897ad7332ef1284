#include "kernels/gemm.h"

#include <fmt/format.h>

#include "harness.h"

namespace megalith {
namespace {

struct GemmSizes {
  int64_t m;
  int64_t n;
  int64_t k;
};

class GemmTest : public KernelTest {
 protected:
  /// Calls `body` for each way to store the operands, with a maker of the kernel's first operands.
  void for_each_transposition(const Matrix& a, const Matrix& b, Form form,
                              const std::function<void(const std::function<Gemm()>&)>& body) {
    for (const bool transpose_a : {false, true}) {
      const Matrix stored_a = transpose_a ? transposed(a) : a;
      for (const bool transpose_b : {false, true}) {
        const Matrix stored_b = transpose_b ? transposed(b) : b;
        SCOPED_TRACE(fmt::format("m {}, n {}, k {}, transpose_a {}, transpose_b {}", a.rows(),
                                 b.columns(), a.columns(), transpose_a, transpose_b));
        body([&] {
          return Gemm{input(stored_a, form), transpose_a, input(stored_b, form), transpose_b};
        });
      }
    }
  }

  void check_gemm(const Matrix& a, const Matrix& b, Form form) {
    const Matrix expected = matmul(a, b);
    for_each_transposition(a, b, form, [&](const auto& factors) {
      Gemm gemm = factors();
      gemm.c = {output(expected.shape(), form)};
      run(gemm);
      EXPECT_TRUE(holds(gemm.c.tensor, expected));
    });
  }

  void check_gemm(GemmSizes sizes, Form form) {
    const Matrix a = random({sizes.m, sizes.k});
    check_gemm(a, random({sizes.k, sizes.n}), form);
  }

  /// Every way to finish a GEMM: with or without a bias, onto nothing, a residual or c itself.
  void check_epilogues(GemmSizes sizes, Form result) {
    const Matrix a = random({sizes.m, sizes.k});
    const Matrix b = random({sizes.k, sizes.n});
    const Matrix bias = random({1, sizes.n});
    const Matrix addend = random({sizes.m, sizes.n});
    const Matrix unbiased = matmul(a, b);
    for (const bool biased : {false, true}) {
      SCOPED_TRACE(biased ? "with a bias" : "without a bias");
      const Matrix alone = biased ? unbiased + bias : unbiased;
      const Matrix added = alone + addend;
      for_each_transposition(a, b, plain(), [&](const auto& factors) {
        const auto finish = [&](Write write, bool has_residual) {
          Gemm gemm = factors();
          gemm.c = destination(write, addend, result);
          if (biased) gemm.bias = input(bias, {result.type});
          // The residual's stride is not the result's.
          if (has_residual) gemm.residual = input(addend, {result.type, !result.strided});
          run(gemm);
          return gemm.c.tensor;
        };
        EXPECT_TRUE(holds(finish(Write::kOverwrite, false), alone));
        EXPECT_TRUE(holds(finish(Write::kOverwrite, true), added));
        EXPECT_TRUE(holds(finish(Write::kAdd, false), added));
      });
    }
  }
};

TEST_P(GemmTest, MultipliesAFewRows) {
  align(Alignment::kUnaligned);
  for (int64_t m = 1; m <= 5; ++m) {
    for (const GemmSizes sizes :
         {GemmSizes{m, 1, 1}, {m, 7, 96}, {m, 127, 33}, {m, 9, 1600}, {m, 1031, 7}}) {
      check_gemm(sizes, m % 2 == 0 ? plain() : strided());
    }
  }
}

// A panel or two of rows, and a depth that is packed in two parts.
TEST_P(GemmTest, MultipliesTheRowsOfABatchOfSequences) {
  for (const GemmSizes sizes : {GemmSizes{16, 64, 300}, {31, 32, 70}, {9, 13, 4200}})
    check_gemm(sizes, strided());
  check_epilogues({16, 64, 300}, plain());
}

TEST_P(GemmTest, MultipliesOddSizes) {
  for_each_alignment([&] {
    for (const GemmSizes sizes : {GemmSizes{17, 1, 127},
                                  {17, 96, 1},
                                  {127, 33, 7},
                                  {2049, 7, 17},
                                  {7, 17, 2049},
                                  {8, 2048, 8}}) {
      check_gemm(sizes, strided());
    }
    check_gemm({64, 96, 128}, plain());
  });
}

TEST_P(GemmTest, CrossesBlocksInEveryDirection) { check_gemm({523, 531, 517}, plain()); }

TEST_P(GemmTest, AddsBiasAndResidual) {
  for_each_alignment([&] {
    for (const GemmSizes sizes : {GemmSizes{1, 40, 24}, {3, 7, 5}, {24, 72, 16}, {17, 35, 9}}) {
      check_epilogues(sizes, plain());
      check_epilogues(sizes, {DType::kF32, true});
    }
  });
}

TEST_P(GemmTest, AddsThemOnceHoweverManyBlocksThereAre) {
  for (const GemmSizes sizes :
       {GemmSizes{2, 9, 1100}, {3, 70, 300}, {13, 9, 1100}, {531, 9, 3}, {13, 531, 3}}) {
    check_epilogues(sizes, strided());
  }
  check_epilogues({70, 128, 1000}, plain());  // Whole panels, and several packed slices.
}

TEST_P(GemmTest, KeepsInfinityAndNanInTheirRowsAndColumns) {
  for (const int64_t m : {3, 19}) {
    Matrix a = random({m, 21});
    Matrix b = random({21, 37});
    a(1, 20) = {kInfinity};
    a(2, 0) = {kNan};
    b(7, 36) = {-kInfinity};
    check_gemm(a, b, plain());
  }
}

TEST_P(GemmTest, OverflowsOnlyIfTheResultDoes) {
  // In fp16 the first two columns overflow; the third passes through 131,072 and comes back to 0.
  const Matrix a({17, 4}, 256.0);
  Matrix b = Matrix({4, 1}, 256.0) * Matrix::row_of({1, -1, 1});
  b.paste(2, 2, Matrix({2, 1}, -256.0));
  check_gemm(a, rounded(b, type()), plain());
  check_gemm(a.row_range(0, 1), rounded(b, type()), plain());
}

RUN_IN_ALL_TYPES(GemmTest);

}  // namespace
}  // namespace megalith
