#include "kernels/attention_sinks.h"

#include "harness.h"

namespace megalith {
namespace {

class AttentionSinksTest : public KernelTest {
 protected:
  static constexpr Shape kByHead = {67, 3};

  void check(int64_t head_size, double mean_lse) {
    const Shape shape = {kByHead.rows, kByHead.columns * head_size};
    const Matrix sinks = random({1, kByHead.columns}, 3, mean_lse);
    const Matrix plain_out = random(shape);
    const Matrix plain_lse = random(kByHead, 3, mean_lse);
    const AddSinks forward{input(sinks), input(plain_out), input(plain_lse, kFloats), output(shape),
                           output(kByHead, kFloats)};
    run(forward);
    const Matrix lse = log(exp(plain_lse) + exp(sinks));
    const Matrix share = exp(plain_lse - lse);
    const Matrix shares(shape, [&](int64_t i, int64_t j) { return share(i, j / head_size); });
    EXPECT_TRUE(holds(forward.lse, lse));
    EXPECT_TRUE(holds(forward.out, plain_out * shares));

    const Matrix out = read(forward.out);
    const Matrix stored_lse = read(forward.lse);
    const Matrix gradient = random(shape);
    const AddSinksBackward backward{input(sinks), input(out), input(stored_lse, kFloats),
                                    input(gradient), output(kByHead, kFloats)};
    run(backward);
    const Matrix products = out * gradient;
    Matrix dots(kByHead, 0.0);
    for (int64_t head = 0; head < kByHead.columns; ++head)
      dots.paste(0, head, row_sums(products.column_range(head * head_size, head_size)));
    EXPECT_TRUE(holds(backward.terms, 0 - exp(sinks - stored_lse) * dots));
  }
};

TEST_P(AttentionSinksTest, TakeTheirShareOfTheSoftmax) {
  for_each_alignment([&] {
    check(5, 0);
    check(40, 100);  // These exponentials are beyond fp32.
  });
}

RUN_IN_ALL_TYPES(AttentionSinksTest);

}  // namespace
}  // namespace megalith
