// The shape and type rules of every kernel, checked once above the devices.
#include "base/error.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/copy.h"
#include "kernels/cross_entropy.h"
#include "kernels/dropout.h"
#include "kernels/embed.h"
#include "kernels/gemm.h"
#include "kernels/norm.h"
#include "kernels/rotary.h"
#include "kernels/sum.h"
#include "kernels/update.h"

namespace megalith {
namespace {

using enum DType;

/// A tensor of this type and shape, with any stride.
bool is_view(const Tensor& x, DType type, Shape shape) {
  return x && x.type() == type && x.shape() == shape && x.size() > 0;
}

bool is(const Tensor& x, DType type, Shape shape) {
  return is_view(x, type, shape) && x.is_contiguous();
}

bool is_like(const Tensor& x, const Tensor& model) { return is(x, model.type(), model.shape()); }

bool is_real_view(const Tensor& x) { return x && x.size() > 0 && is_compute_type(x.type()); }

bool is_real(const Tensor& x) { return is_real_view(x) && x.is_contiguous(); }

bool indexes(const Tensor& ids, const Tensor& x) { return is(ids, kI64, {x.rows(), 1}); }

/// One value for each column of x.
bool spans(const Tensor& vector, DType type, const Tensor& x) {
  return is(vector, type, {1, x.columns()});
}

/// Any number of rows as wide as those of x.
bool is_table(const Tensor& table, DType type, const Tensor& x) {
  return table.rows() == 0 || is(table, type, {table.rows(), x.columns()});
}

bool are_labelled(const Tensor& logits, int64_t classes, const Tensor& labels) {
  return is_real(logits) && classes >= 0 && classes <= logits.columns() && indexes(labels, logits);
}

bool fits(const DropoutMask& mask, const Tensor& x) {
  return !mask || (mask.probability < 1 && is(mask.origins, kI64, {x.rows(), 2}));
}

bool activates(Activation kind, const Tensor& x, const Tensor& out) {
  return is_real(out) && is(x, out.type(), {out.rows(), out.columns() * inputs_per_output(kind)});
}

}  // namespace

void Gemm::check() const {
  const auto [m, n] = c.tensor.shape();
  const int64_t k = depth();
  const DType out = c.tensor.type();
  expect(is_real_view(a) && a.shape() == (transpose_a ? Shape{k, m} : Shape{m, k}) &&
             is_view(b, a.type(), transpose_b ? Shape{n, k} : Shape{k, n}),
         "Gemm multiplies [m, k] by [k, n] of one type");
  expect(out == a.type() || out == kF32, "Gemm writes its operands' type or fp32");
  expect(!bias || is(bias, out, {1, n}), "Gemm's bias is one row of its result");
  expect(!residual || (is_view(residual, out, {m, n}) && !c.adds()),
         "Gemm's residual is like its result, which it overwrites");
}

void Fill::check() const { expect(is_real(out), "Fill writes a compute type"); }

void FillNormal::check() const {
  expect(is_view(out, kF32, out.shape()) && first >= 0, "FillNormal writes fp32");
}

void Copy::check() const {
  expect(is_real_view(from) && is_real_view(to.tensor) && from.shape() == to.tensor.shape(),
         "Copy keeps the shape");
}

void SumColumns::check() const {
  expect(is_real(x) && spans(sums.tensor, kF32, x), "SumColumns writes one fp32 row");
}

void SumAll::check() const {
  expect(is(x, kF32, x.shape()) && is(total, kF64, {1, 1}), "SumAll adds fp32 to one fp64");
}

void Embed::check() const {
  const auto looks_up = [&](const Tensor& keys, const Tensor& rows) {
    return indexes(keys, out) && is_table(rows, out.type(), out);
  };
  expect(is_real(out) && looks_up(ids, table) &&
             (!position_table || looks_up(positions, position_table)),
         "Embed takes one row of each table for each token");
}

void EmbedBackward::check() const {
  expect(is_real(out_gradient) && indexes(ids, out_gradient) &&
             is_table(table_gradient, kF32, out_gradient),
         "EmbedBackward adds to one fp32 row for each token");
}

void Norm::check() const {
  expect(is_real(x) && is_like(out, x) && spans(gain, x.type(), x) &&
             (!bias || is_like(bias, gain)) && is(statistics, kF32, {x.rows(), 2}),
         "Norm's operands agree");
}

void NormBackward::check() const {
  expect(is_real(x) && is_like(out_gradient, x) && is_like(x_gradient.tensor, x) &&
             spans(gain, x.type(), x) && is(statistics, kF32, {x.rows(), 2}) &&
             spans(gain_gradient.tensor, kF32, x) &&
             (!bias_gradient.tensor || spans(bias_gradient.tensor, kF32, x)),
         "NormBackward's operands agree");
}

void Activate::check() const { expect(activates(kind, x, out), "Activate's widths agree"); }

void ActivateBackward::check() const {
  expect(activates(kind, x_then_gradient, gradient_then_out), "ActivateBackward's widths agree");
}

void Rotate::check() const {
  expect(is_real_view(x) && head_size > 0 && x.columns() % head_size == 0 && indexes(positions, x),
         "Rotate turns whole heads, with a position for each token");
  expect(is(table, kF32, table.shape()) && table.columns() % 2 == 0 && table.columns() <= head_size,
         "Rotate's table holds pairs that fit in a head");
}

void Dropout::check() const {
  expect(
      is_real(x) && is_like(out, x) && (!residual || is_like(residual, x)) && mask && fits(mask, x),
      "Dropout's operands agree");
}

void AttentionOperands::check() const {
  expect(is_real_view(q) && is_view(k, q.type(), v.shape()) && is_view(v, q.type(), k.shape()),
         "attention's keys and values are alike, and of the queries' type");
  expect(head_size > 0 && k.columns() % head_size == 0 && q.columns() % k.columns() == 0,
         "attention's key/value heads divide its query heads");
  expect(query_segments.count() > 0 && query_segments.count() == key_segments.count() &&
             q.rows() <= k.rows(),
         "attention has keys for each segment of queries");
  expect(fits(dropout, q) && (!dropout || q.rows() == k.rows()), "attention's dropout fits");
  expect(is_like(out, q) && is(log_sums, kF32, {q.rows(), heads()}), "attention's results fit");
}

void Attention::check() const { operands.check(); }

void AttentionBackward::check() const {
  operands.check();
  const Tensor& q = operands.q;
  const Shape keys = operands.k.shape();
  expect(q.rows() == keys.rows && is_like(out_gradient, q) &&
             is_view(q_gradient, q.type(), q.shape()) && is_view(k_gradient, q.type(), keys) &&
             is_view(v_gradient, q.type(), keys),
         "attention's gradients are like their tensors");
}

void SummariseLogits::check() const {
  expect(are_labelled(logits, classes, labels) && is(summary, kF32, {logits.rows(), kColumns}),
         "SummariseLogits' operands agree");
}

void CrossEntropy::check() const {
  expect(are_labelled(logits, classes, labels) && (!weight || is(weight, kF32, {1, 1})) &&
             is(losses, kF32, {logits.rows(), 1}),
         "CrossEntropy's operands agree");
  expect(summaries ? is(summaries, kF32, {summaries.rows(), SummariseLogits::kColumns}) &&
                         summaries.rows() % logits.rows() == 0
                   : classes > 0 && first_class == 0,
         "CrossEntropy has all the classes, or every rank's summary of each token");
}

void UpdateOperands::check() const {
  expect(is(scalars, kU8, {1, sizeof(UpdateScalars)}) && is(squared_norm, kF64, {1, 1}),
         "an update has its scalars");
  expect(spans(master, kF32, master) && is_like(gradient, master) && decayed <= master.size() &&
             (!rounded || spans(rounded, kBF16, master) || spans(rounded, kF16, master)),
         "an update's buffers are flat and of one size");
}

void AdamUpdate::check() const {
  operands.check();
  expect(is_like(first_moment, operands.master) && is_like(second_moment, operands.master),
         "Adam's moments are like the weights");
}

void SgdUpdate::check() const {
  operands.check();
  expect(is_like(velocity, operands.master), "SGD's velocity is like the weights");
}

}  // namespace megalith
