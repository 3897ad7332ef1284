// One small kernel turns the offsets into a table of GEMMs, and the vendor's library or our own
// kernel runs them.
#include "kernels/grouped_gemm.h"

#include "kernels/gpu/gemm_table.h"
#include "kernels/gpu/grid.h"
#include "kernels/gpu/libraries.h"

namespace megalith {
namespace {

using namespace gpu;
using Form = GemmTable::Form;

/// Where an operand lies for each group: among the rows of a tensor, or in a stack.
struct GroupOperand {
  char* start;
  int64_t stride;
  int64_t bytes_per_row;
  int64_t bytes_per_group;

  static GroupOperand rows_of(const Tensor& x) {
    return {x.data<char>(), x.columns(), x.columns() * size_of(x.type()), 0};
  }

  static GroupOperand each_of(const MatrixStack& stack, int64_t stride) {
    return {stack.flat.data<char>(), stride, 0, stack.stride * size_of(stack.flat.type())};
  }

  /// Whether all its rows start on 16 bytes, whatever the offsets are.
  bool is_aligned() const {
    constexpr int64_t kHalvesInVector = kVectorBytes / 2;
    return is_vector_aligned(start) && stride % kHalvesInVector == 0 &&
           bytes_per_group % kVectorBytes == 0;
  }

  __device__ void enter(const GemmTable::Matrices& table, int64_t group, int64_t first_row) const {
    table.starts[group] = start + first_row * bytes_per_row + group * bytes_per_group;
    table.strides[group] = stride;
  }
};

struct GroupOperands {
  GroupOperand a;
  GroupOperand b;
  GroupOperand c;
  GroupOperand addend;

  bool are_aligned() const {
    return a.is_aligned() && b.is_aligned() && c.is_aligned() && addend.is_aligned();
  }
};

void place_arrays(GemmTable& table, char* memory) {
  static_assert(4 * (sizeof(void*) + sizeof(int64_t)) + sizeof(GemmTable::Sizes) <=
                kGemmTableBytesPerGroup);
  for (GemmTable::Matrices* matrices : {&table.a, &table.b, &table.c, &table.addend}) {
    matrices->starts = reinterpret_cast<void**>(memory);
    matrices->strides = reinterpret_cast<int64_t*>(matrices->starts + table.count);
    memory = reinterpret_cast<char*>(matrices->strides + table.count);
  }
  table.sizes = reinterpret_cast<GemmTable::Sizes*>(memory);
}

/// A group's rows are its k in kTN, and otherwise its m. CUTLASS cannot take a k of 0, so an empty
/// group always gets an m of 0, and with it no tiles.
void write_table(GpuDevice& device, const GemmTable& table, const GroupOperands& operands,
                 const int64_t* offsets, Shape weight) {
  const auto weight_rows = static_cast<int32_t>(weight.rows);
  const auto weight_columns = static_cast<int32_t>(weight.columns);
  for_each_thread(device, table.count, [=] __device__(int64_t group) {
    const int64_t first = offsets[group];
    const auto rows = static_cast<int32_t>(offsets[group + 1] - first);
    GemmTable::Sizes& sizes = table.sizes[group];
    if (table.form == Form::kNT) sizes = {rows, weight_rows, weight_columns};
    if (table.form == Form::kNN) sizes = {rows, weight_columns, weight_rows};
    if (table.form == Form::kTN) sizes = {rows > 0 ? weight_rows : 0, weight_columns, rows};
    operands.a.enter(table.a, group, first);
    operands.b.enter(table.b, group, first);
    operands.c.enter(table.c, group, first);
    operands.addend.enter(table.addend, group, first);
  });
}

/// `table` has no arrays yet.
void multiply_groups(GpuDevice& device, GemmTable table, const GroupOperands& operands,
                     const Tensor& offsets, Shape weight, Shape all_results) {
  auto* workspace = static_cast<char*>(device.workspace(grouped_gemm_workspace_bytes(table.count)));
  place_arrays(table, workspace + kCutlassWorkspaceBytes);
  write_table(device, table, operands, offsets.data<int64_t>(), weight);
  if (table.type != DType::kF32 && operands.are_aligned() &&
      try_library_gemms(device, table, workspace))
    return;
  launch_plain_gemms(device, table, all_results);
}

/// A row for each matrix of a stack.
Matrix<float> rows_of_stack(const MatrixStack& stack) {
  return {stack.flat.data<float>(), stack.count, stack.shape.size(), stack.stride};
}

/// This is small, so that the launch costs little when no group is empty.
constexpr int64_t kBlocksToZeroAGroup = 32;

__global__ void zero_empty_groups(const int64_t* offsets, Matrix<float> gradients) {
  constexpr int64_t kThreads = kBlocksToZeroAGroup * kBlockThreads;
  const int64_t group = thread_in_grid() / kThreads;
  if (offsets[group] < offsets[group + 1]) return;
  const int64_t first = thread_in_grid() % kThreads * kGroup;
  for (int64_t column = first; column < gradients.columns; column += kThreads * kGroup)
    gradients.store(group, column, Group{});
}

/// A block sums a strip of a group's columns, which is narrow so that a few groups fill the GPU.
constexpr int kThreadsAcrossStrip = 8;
constexpr int64_t kGroupStripColumns = int64_t{kThreadsAcrossStrip} * kGroup;

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    sum_group_columns(Matrix<T> x, const int64_t* offsets, Matrix<float> sums, bool adds) {
  constexpr int kThreadsDown = kBlockThreads / kThreadsAcrossStrip;
  MEGALITH_SHARED(Group[kThreadsDown][kThreadsAcrossStrip], parts);
  const int down = thread_in_block() / kThreadsAcrossStrip;
  const int across = thread_in_block() % kThreadsAcrossStrip;
  const int64_t strips = divide_up(x.columns, kGroupStripColumns);
  const int64_t group = block_in_grid() / strips;
  const int64_t column = block_in_grid() % strips * kGroupStripColumns + int64_t{across} * kGroup;
  const int64_t end = column < x.columns ? offsets[group + 1] : 0;
  Group total = {};
  for (int64_t row = offsets[group] + down; row < end; row += kThreadsDown)
    total = total + x.load(row, column);
  parts[down][across] = total;
  __syncthreads();
  if (down > 0 || column >= x.columns) return;
  for (int other = 1; other < kThreadsDown; ++other) total = total + parts[other][across];
  sums.write(group, column, total, adds);
}

}  // namespace

void GroupedGemm::run(GpuDevice& device) const {
  const GroupOperand c = GroupOperand::rows_of(out);
  multiply_groups(device,
                  {.form = transpose_weights ? Form::kNT : Form::kNN,
                   .type = x.type(),
                   .count = static_cast<int32_t>(weights.count),
                   .has_addend = static_cast<bool>(biases)},
                  {GroupOperand::rows_of(x), GroupOperand::each_of(weights, weights.shape.columns),
                   c, biases ? GroupOperand::each_of(biases, 0) : c},
                  offsets, weights.shape, out.shape());
}

void GroupedGemmWeightGradient::run(GpuDevice& device) const {
  const int64_t groups = weights.stack.count;
  const Shape weight = weights.stack.shape;
  const GroupOperand c = GroupOperand::each_of(weights.stack, weight.columns);
  multiply_groups(device,
                  {.form = Form::kTN,
                   .type = x.type(),
                   .count = static_cast<int32_t>(groups),
                   .has_addend = weights.adds()},
                  {GroupOperand::rows_of(out_gradient), GroupOperand::rows_of(x), c, c}, offsets,
                  weight, {groups * weight.rows, weight.columns});
  if (!weights.adds()) {
    launch_grid<zero_empty_groups>(device, {groups * kBlocksToZeroAGroup}, offsets.data<int64_t>(),
                                   rows_of_stack(weights.stack));
  }
  if (!biases.stack) return;
  with_type(x.type(), [&]<class T>(T) {
    launch_grid<sum_group_columns<T>>(device, {groups * divide_up(weight.rows, kGroupStripColumns)},
                                      matrix<T>(out_gradient), offsets.data<int64_t>(),
                                      rows_of_stack(biases.stack), biases.adds());
  });
}

}  // namespace megalith
