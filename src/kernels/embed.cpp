#include "kernels/embed.h"

#include "base/error.h"
#include "base/integers.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

/// Any number of rows as wide as those of x.
bool is_table(const Tensor& table, DType type, const Tensor& x) {
  return table.rows() == 0 || is(table, type, {table.rows(), x.columns()});
}

}  // namespace

void Embed::check() const {
  const auto looks_up = [&](const Tensor& keys, const Tensor& rows) {
    return indexes(keys, out) && is_table(rows, out.type(), out);
  };
  expect(is_real(out) && looks_up(ids, table) &&
             (!position_table || looks_up(positions, position_table)),
         "Embed takes one row of each table for each token");
}

void Embed::run(DryDevice& device) const { device.count_launch(2 * bytes(out)); }

void EmbedBackward::check() const {
  expect(is_real(out_gradient) && indexes(ids, out_gradient) &&
             is_table(table_gradient, kF32, out_gradient),
         "EmbedBackward adds to one fp32 row for each token");
}

/// Two lists of the tokens for sorting, and an fp32 row for each chunk at each level of the sum.
int64_t EmbedBackward::gpu_workspace_bytes() const {
  int64_t terms = ids.rows();
  int64_t rows = 0;
  do {
    terms = divide_up(terms, kGpuChunk);
    rows += terms;
  } while (terms > 1);
  return 2 * ids.bytes() + rows * out_gradient.columns() * size_of(kF32);
}

void EmbedBackward::run(DryDevice& device) const {
  if (device.is_gpu() && table_gradient.rows() > 0) device.workspace(gpu_workspace_bytes());
  device.count_launch(3 * bytes(out_gradient));
}

}  // namespace megalith
