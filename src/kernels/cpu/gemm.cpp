// The result is cut into one block for each task, and no two tasks share anything. A task packs
// part of b's depth as fp32 panels that stay in the L2 cache, and runs strips of a past them from
// the L1 cache. Packing also widens 16-bit operands, and a is not packed where a tile can read it
// in place. With only a few rows, as in batched generation, a is packed instead and b is read in
// place.
//
// Every element is summed one slice of the depth after another, whatever the blocks are.
#include "kernels/gemm.h"

#include <vector>

#include "base/share.h"
#include "kernels/cpu/onednn.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = kHas32Registers ? 12 : 6;
constexpr int64_t kSliceDepth = 256;
constexpr int64_t kBlockColumns = kLanes >= 16 ? 512 : 320;   // About half of the L2 cache.
constexpr int64_t kStagedColumns = kLanes >= 16 ? 512 : 256;  // Where c takes scratch memory too.
constexpr int64_t kMaxPackedSlices = 3;
constexpr int64_t kBlockRows = 1536;
constexpr int64_t kStripRows = int64_t{8} * kTileRows;  // Of a, prefetched and packed at a time.
constexpr int64_t kLineFloats = 16;

// A task's scratch memory. The spare floats keep rows and panels in different cache sets.
constexpr int64_t kPackedRow = kSliceDepth + 16;
constexpr int64_t kPackedPanel = kSliceDepth * kPanel + 16;  // For each slice.
constexpr int64_t kPackedA = kStripRows * kPackedRow;
constexpr int64_t kPackedB = kBlockColumns / kPanel * kPackedPanel;

/// The block shape that lets the slowest thread finish first. Packing costs about as much as 24
/// more rows and 24 more columns.
Shape choose_block(Shape c, int64_t max_columns, int64_t threads) {
  const int64_t fewest_down = divide_up(c.rows, kBlockRows);
  const int64_t fewest_across = divide_up(c.columns, max_columns);
  Shape best;
  int64_t best_time = 0;
  for (int64_t across = fewest_across; across < fewest_across + threads; ++across) {
    for (int64_t down = fewest_down; down < fewest_down + threads; ++down) {
      const Shape block{round_up(divide_up(c.rows, down), 4),
                        round_up(divide_up(c.columns, across), kPanel)};
      const int64_t tasks = divide_up(c.rows, block.rows) * divide_up(c.columns, block.columns);
      const int64_t time = divide_up(tasks, threads) * (block.rows + 24) * (block.columns + 24);
      if (best_time == 0 || time < best_time) {
        best = block;
        best_time = time;
      }
      if (tasks >= 4 * threads) break;
    }
  }
  return best;
}

/// Prefetches a box of a tensor in a number of steps, between tiles, so that it is in the cache
/// when it is read.
class Prefetcher {
 public:
  Prefetcher(const Tensor& tensor, const Box& box, int64_t steps)
      : row_(tensor.data<char>(box.row, box.column)),
        stride_(tensor.data<char>(1) - tensor.data<char>()),
        row_bytes_(tensor.data<char>(0, box.shape.columns) - tensor.data<char>()),
        rows_left_(box.shape.rows),
        rows_per_step_(divide_up(box.shape.rows, steps)) {}

  HWY_INLINE void step() {
    for (int64_t i = 0; i < rows_per_step_ && rows_left_ > 0; ++i, --rows_left_, row_ += stride_) {
      for (int64_t at = 0; at < row_bytes_; at += 64) __builtin_prefetch(row_ + at, 0, 2);
    }
  }

 private:
  const char* row_;
  int64_t stride_;
  int64_t row_bytes_;
  int64_t rows_left_;
  int64_t rows_per_step_;
};

/// Takes a cache line from any core that holds it. Compilers emit this only when told that the
/// processor has it, but those without it ignore it. After a prefetch for reading, each store would
/// still wait for the other core, for 200 ns if the two share no cache.
HWY_INLINE void prefetch_for_writing(const float* address) {
#if HWY_ARCH_X86_64
  asm volatile("prefetchw %0" : : "m"(*address));
#else
  __builtin_prefetch(address, 1, 2);
#endif
}

/// Writes the sums of a run of one row to c, with the bias and the residual.
void finish_row(const Gemm& call, const Box& run, const float* sums) {
  const int64_t count = run.shape.columns;
  const Row c(call.c.tensor, run.row, run.column, count);
  const Row bias(call.bias, 0, run.column, count);
  const Row residual(call.residual, run.row, run.column, count);
  for (int64_t j = 0; j < count; j += kLanes) {
    Floats value = load(sums + j);
    if (bias) value += bias.load(j);
    if (residual) value += residual.load(j);
    c.store(j, value, call.c.write);
  }
}

int64_t slice_depth(int64_t depth) {
  return std::min(kSliceDepth, round_up(divide_up(depth, divide_up(depth, kSliceDepth)), 16));
}

class BlockGemm {
 public:
  /// Tiles write fp32 in whole panels. Any other result is summed in scratch memory first.
  static bool is_staged(const Tensor& c) {
    return c.type() != DType::kF32 || c.columns() % kPanel != 0;
  }

  static int64_t max_columns(const Gemm& call) {
    const int64_t columns = is_staged(call.c.tensor) ? kStagedColumns : kBlockColumns;
    return columns / kPanel / packed_slices(call) * kPanel;
  }

  BlockGemm(const Gemm& call, const Box& block, float* scratch)
      : call_(call),
        block_(block),
        panels_(divide_up(block.shape.columns, kPanel)),
        panel_floats_(packed_slices(call) * kPackedPanel),
        slice_(slice_depth(call.depth())),
        packed_a_(scratch),
        packed_b_(scratch + kPackedA),
        stage_(is_staged(call.c.tensor) ? packed_b_ + kPackedB : nullptr) {}

  void run() {
    const int64_t depth = call_.depth();
    while (packed_.end() < depth) {
      packed_ = {packed_.end(), std::min(packed_slices(call_) * slice_, depth - packed_.end())};
      pack_b();
      for (int64_t row = 0; row < block_.shape.rows; row += kStripRows) {
        if (call_.transpose_a) {
          multiply_strip<Strip::kTransposed>(row);
        } else if (reads_in_place(call_)) {
          multiply_strip<Strip::kInPlace>(row);
        } else {
          multiply_strip<Strip::kPacked>(row);
        }
      }
    }
    if (stage_ != nullptr) write_stage();
  }

 private:
  /// How the tiles find a strip of a. Each form is compiled with its own strides.
  enum class Strip { kInPlace, kPacked, kTransposed };

  /// That takes a register for each row of a tile, and x86 cannot spare twelve.
  static bool reads_in_place(const Gemm& call) {
    return !kHas32Registers && !call.transpose_a && call.a.type() == DType::kF32;
  }

  /// Several slices at a time save passes over c, and read a transposed b in longer runs. They make
  /// the blocks narrower, which pays only where a is not packed again for each block.
  static int64_t packed_slices(const Gemm& call) {
    if (!reads_in_place(call) || !call.transpose_b) return 1;
    return std::clamp<int64_t>(divide_up(call.depth(), kSliceDepth), 1, kMaxPackedSlices);
  }

  int64_t strip_rows(int64_t row) const {
    return std::clamp<int64_t>(block_.shape.rows - row, 0, kStripRows);
  }

  /// Where in a the strip from this row of the block lies.
  Box strip_box(int64_t row) const {
    const auto [first, depth] = packed_;
    if (call_.transpose_a) return {first, block_.row + row, {depth, strip_rows(row)}};
    return {block_.row + row, first, {strip_rows(row), depth}};
  }

  void pack_b() const {
    const auto [first, depth] = packed_;
    const int64_t columns = block_.shape.columns;
    if (call_.transpose_b) {
      for (int64_t j = 0; j < columns; j += kPanel) {
        pack_transposed(call_.b, {block_.column + j, first, {std::min(kPanel, columns - j), depth}},
                        packed_b_ + j / kPanel * panel_floats_);
      }
      return;
    }
    for (int64_t p = 0; p < depth; ++p) {
      const Row b(call_.b, first + p, block_.column, columns);
      float* to = packed_b_ + p * kPanel;
      for (int64_t j = 0; j < columns; j += kPanel, to += panel_floats_) {
        store(b.load(j), to);
        store(b.load(j + kLanes), to + kLanes);
      }
    }
  }

  /// Keeps a's orientation: rows of kPackedRow, or for each tile [depth, kTileRows].
  void pack_a(int64_t row) const {
    const Box box = strip_box(row);
    for (int64_t i = 0; i < box.shape.rows; ++i) {
      const Row a(call_.a, box.row + i, box.column, box.shape.columns);
      if (!call_.transpose_a) {
        a.widen_to(packed_a_ + i * kPackedRow, round_up(a.size(), kLanes));
        continue;
      }
      float spare[kStripRows];
      const float* from = spare;
      if (a.size() == kStripRows) {
        from = a.as_floats(spare);
      } else {
        a.widen_to(spare, kStripRows);
      }
#pragma GCC unroll 8
      for (int64_t tile = 0; tile < kStripRows; tile += kTileRows) {
        std::memcpy(packed_a_ + tile * kPackedRow + i * kTileRows, from + tile,
                    kTileRows * sizeof(float));
      }
    }
  }

  /// The output and the initial values for the first panel of a row of the block.
  PanelGemm outputs(int64_t row) const {
    PanelGemm gemm;
    const Tensor& c = call_.c.tensor;
    gemm.out_stride = stage_ != nullptr ? panels_ * kPanel : c.stride();
    gemm.out = stage_ != nullptr ? stage_ + row * gemm.out_stride
                                 : c.data<float>(block_.row + row, block_.column);
    if (packed_.first > 0 || (stage_ == nullptr && call_.c.adds())) {
      gemm.start = gemm.out;
      gemm.start_stride = gemm.out_stride;
    } else if (stage_ == nullptr) {
      gemm.start = call_.residual.data<float>(block_.row + row, block_.column);
      gemm.start_stride = call_.residual.stride();
    }
    if (packed_.first == 0 && stage_ == nullptr)
      gemm.bias = call_.bias.data<float>(0, block_.column);
    return gemm;
  }

  template <Strip Form>
  HWY_NOINLINE void multiply_strip(int64_t strip) const {
    if constexpr (Form != Strip::kInPlace) pack_a(strip);
    const int64_t tiles = divide_up(strip_rows(strip), kTileRows) * panels_;
    Prefetcher next_strip(call_.a, strip_box(strip + kStripRows), tiles);
    for (int64_t row = 0; row < strip_rows(strip); row += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, strip_rows(strip) - row);
      PanelGemm gemm = outputs(strip + row);
      if constexpr (Form == Strip::kInPlace) {
        gemm.a = call_.a.data<float>(block_.row + strip + row, packed_.first);
        gemm.a_row = call_.a.stride();
      } else {
        gemm.a = packed_a_ + row * kPackedRow;
        gemm.a_row = Form == Strip::kTransposed ? 1 : kPackedRow;
      }
      gemm.a_step = Form == Strip::kTransposed ? kTileRows : 1;
      gemm.b = packed_b_;
      for (int64_t panel = 0; panel < panels_; ++panel) {
        next_strip.step();
        multiply_slices(gemm, rows);
        gemm.b += panel_floats_;
        gemm.out += kPanel;
        if (gemm.start != nullptr) gemm.start += kPanel;
        if (gemm.bias != nullptr) gemm.bias += kPanel;
      }
    }
  }

  /// One tile, through all the slices that are packed.
  HWY_INLINE void multiply_slices(PanelGemm gemm, int64_t rows) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < kPanel; j += kLineFloats)
        prefetch_for_writing(gemm.out + i * gemm.out_stride + j);
    }
    for (int64_t left = packed_.count; left > 0; left -= slice_) {
      gemm.depth = std::min(slice_, left);
      multiply_panel<kTileRows>(gemm, 0, rows);
      gemm.a += gemm.depth * gemm.a_step;
      gemm.b += gemm.depth * kPanel;
      gemm.start = gemm.out;
      gemm.start_stride = gemm.out_stride;
      gemm.bias = nullptr;
    }
  }

  void write_stage() const {
    for (int64_t row = 0; row < block_.shape.rows; ++row) {
      finish_row(call_, {block_.row + row, block_.column, {1, block_.shape.columns}},
                 stage_ + row * panels_ * kPanel);
    }
  }

  const Gemm& call_;
  Box block_;
  int64_t panels_;
  int64_t panel_floats_;
  int64_t slice_;
  float* packed_a_;
  float* packed_b_;
  float* stage_;
  Extent packed_;  // The part of the depth that is packed.
};

/// A few rows times a transposed fp32 matrix, where packing the weights would cost more than
/// multiplying them. It computes the transposed result, with a's rows in the lanes of a panel, and
/// every sum has the order and the bits that it has in a BlockGemm.
class FewRowsGemm {
 public:
  static bool suits(const Gemm& call) {
    return call.c.tensor.rows() <= kMaxRows && kPanel >= 4 && !call.transpose_a &&
           call.transpose_b && call.b.type() == DType::kF32;
  }

  FewRowsGemm(const Gemm& call, const Box& block, float* scratch)
      : call_(call),
        block_(block),
        slice_(slice_depth(call.depth())),
        is_staged_(BlockGemm::is_staged(call.c.tensor)),
        start_(is_staged_      ? nullptr
               : call.c.adds() ? &call.c.tensor
                               : &call.residual),
        sums_(scratch),
        packed_a_(scratch + kPackedA) {
    if (start_ != nullptr && !*start_) start_ = nullptr;
  }

  void run() const {
    const int64_t depth = call_.depth();
    const int64_t most = kPackedB / kPanel / slice_ * slice_;
    for (int64_t row = 0; row < block_.shape.rows; row += kPanel) {
      const Box box = intersect({block_.row + row, block_.column, {kPanel, kBlockColumns}}, block_);
      if (start_ != nullptr) pack_transposed(*start_, box, sums_);
      for (int64_t first = 0; first < depth; first += most) {
        const Extent part{first, std::min(most, depth - first)};
        pack_transposed(call_.a, {box.row, first, {box.shape.rows, part.count}}, packed_a_);
        box.shape.rows > kLanes ? multiply<kTileRows, 2>(0, part) : multiply<8, 1>(0, part);
      }
      write(box);
    }
  }

 private:
  static constexpr int64_t kMaxRows = 2 * kPanel;

  /// Covers the block's columns from `column` on with tiles of `Columns`, and then smaller ones.
  template <int Columns, int Vectors>
  void multiply(int64_t column, const Extent& depth) const {
    for (; column + Columns <= block_.shape.columns; column += Columns) {
      for (int64_t done = 0; done < depth.count; done += slice_) {
        add_tile<Columns, Vectors>(column,
                                   {depth.first + done, std::min(slice_, depth.count - done)},
                                   packed_a_ + done * kPanel);
      }
    }
    if constexpr (Columns > 1) multiply<(Columns > 4 ? 4 : Columns / 2), Vectors>(column, depth);
  }

  /// It prefetches the next tile's weights at the rate at which it reads its own.
  template <int Columns, int Vectors>
  HWY_INLINE void add_tile(int64_t column, const Extent& slice, const float* a) const {
    Floats tile[Columns * Vectors];
#pragma GCC unroll 32
    for (Floats& sum : tile) sum = splat(0);
    const int64_t stride = call_.b.stride();
    const float* b = call_.b.data<float>(block_.column + column, slice.first);
    for (int64_t line = 0; line < slice.count; line += kLineFloats) {
#pragma GCC unroll 16
      for (int i = 0; i < Columns; ++i) __builtin_prefetch(b + (Columns + i) * stride, 0, 2);
      const float* end = b + std::min(kLineFloats, slice.count - line);
#pragma GCC unroll 1
      for (; b != end; ++b, a += kPanel) {
#pragma GCC unroll 32
        for (int i = 0; i < Columns * Vectors; ++i)
          tile[i] =
              hn::MulAdd(splat(b[i / Vectors * stride]), load(a + i % Vectors * kLanes), tile[i]);
      }
    }

    const float* bias = slice.first == 0 && !is_staged_
                            ? call_.bias.data<float>(0, block_.column + column)
                            : nullptr;
    const bool adds = slice.first > 0 || start_ != nullptr;
#pragma GCC unroll 32
    for (int i = 0; i < Columns * Vectors; ++i) {
      float* sums = sums_ + (column + i / Vectors) * kPanel + i % Vectors * kLanes;
      if (bias != nullptr) tile[i] += splat(bias[i / Vectors]);
      store(adds ? tile[i] + load(sums) : tile[i], sums);
    }
  }

  void write(const Box& box) const {
    const auto [rows, columns] = box.shape;
    float* out = is_staged_ ? packed_a_ : call_.c.tensor.data<float>(box.row, box.column);
    const int64_t stride = is_staged_ ? kBlockColumns : call_.c.tensor.stride();
    // Only a staged result can have columns that four does not divide, and the stage has room.
    for (int64_t j = 0; j < columns; j += 4) {
      const float* four[4];
      for (int64_t i = 0; i < 4; ++i) four[i] = sums_ + std::min(j + i, columns - 1) * kPanel;
      transpose_four_rows(four, rows, out + j, stride);
    }
    for (int64_t i = 0; i < rows && is_staged_; ++i)
      finish_row(call_, {box.row + i, box.column, {1, columns}}, out + i * stride);
  }

  const Gemm& call_;
  Box block_;
  int64_t slice_;
  bool is_staged_;
  const Tensor* start_;  // What the first slice is added to, if anything.
  float* sums_;          // [the block's columns, kPanel]
  float* packed_a_;      // [depth, kPanel]
};

/// One row times a transposed matrix, as in generation: each weight is used once, so packing it
/// would only add work.
void multiply_one_row(CpuDevice& device, const Gemm& call) {
  constexpr int64_t kColumns = 64;
  const Row a(call.a, 0);
  for_pieces(device, call.b.rows(), kColumns, [&](int64_t first, int64_t count) HWY_ATTR {
    float sums[kColumns] = {};
    for (int64_t j = 0; j < count; ++j) {
      const Row b(call.b, first + j);
      Floats even = splat(0);
      Floats odd = splat(0);
      for (int64_t p = 0; p < a.size(); p += kPanel) {
        even = hn::MulAdd(a.load(p), b.load(p), even);
        odd = hn::MulAdd(a.load(p + kLanes), b.load(p + kLanes), odd);
      }
      sums[j] = sum_of(even + odd);
    }
    finish_row(call, {0, first, {1, count}}, sums);
  });
}

bool is_one_row(const Gemm& call) {
  return call.c.tensor.rows() == 1 && !call.transpose_a && call.transpose_b;
}

/// The blocks of the results of some GEMMs, one for each task.
class Blocks {
 public:
  /// The more GEMMs there are, the fewer threads need to share each one.
  Blocks(const CpuDevice& device, std::span<const Gemm> calls)
      : threads_(std::min<int64_t>(device.threads(),
                                   divide_up(8 * int64_t{device.threads()}, std::ssize(calls)))) {}

  void add(const Gemm& call) {
    const Tensor& c = call.c.tensor;
    const int64_t columns = FewRowsGemm::suits(call) ? kBlockColumns : BlockGemm::max_columns(call);
    const Shape shape = choose_block(c.shape(), columns, threads_);
    for (int64_t row = 0; row < c.rows(); row += shape.rows) {
      for (int64_t column = 0; column < c.columns(); column += shape.columns)
        tasks_.push_back({&call, intersect({row, column, shape}, {0, 0, c.shape()})});
    }
    if (BlockGemm::is_staged(c)) stage_floats_ = std::max(stage_floats_, shape.size());
  }

  int64_t workspace_bytes(const CpuDevice& device) const {
    return device.scratch_bytes(std::ssize(tasks_), scratch_floats());
  }

  void run(CpuDevice& device) const {
    if (tasks_.empty()) return;
    const auto multiply = [&](int64_t task, float* scratch) HWY_ATTR {
      const auto& [call, block] = tasks_[task];
      if (FewRowsGemm::suits(*call)) return FewRowsGemm(*call, block, scratch).run();
      BlockGemm(*call, block, scratch).run();
    };
    device.run_tasks(std::ssize(tasks_), scratch_floats(), multiply);
  }

 private:
  struct Task {
    const Gemm* call;
    Box block;
  };

  int64_t scratch_floats() const { return kPackedA + kPackedB + stage_floats_; }

  int64_t threads_;
  std::vector<Task> tasks_;
  int64_t stage_floats_ = 0;
};

void gemms(CpuDevice& device, std::span<const Gemm> calls) {
  Blocks blocks(device, calls);
  for (const Gemm& call : calls) {
    if (is_one_row(call)) {
      multiply_one_row(device, call);
    } else if (!multiply_in_onednn(device, call)) {
      blocks.add(call);
    }
  }
  blocks.run(device);
}

int64_t gemms_workspace(const CpuDevice& device, std::span<const Gemm> calls) {
  Blocks blocks(device, calls);
  int64_t most = 0;
  for (const Gemm& call : calls) {
    if (is_one_row(call)) continue;
    if (const std::optional<int64_t> bytes = onednn_workspace(device, call)) {
      most = std::max(most, *bytes);
    } else {
      blocks.add(call);
    }
  }
  return std::max(most, blocks.workspace_bytes(device));
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {

HWY_EXPORT(gemms);
void run_together(CpuDevice& device, std::span<const Gemm> calls) {
  if (!calls.empty()) HWY_DYNAMIC_DISPATCH(gemms)(device, calls);
}

void Gemm::run(CpuDevice& device) const { run_together(device, {this, 1}); }

HWY_EXPORT(gemms_workspace);
int64_t workspace_bytes(const CpuDevice& device, std::span<const Gemm> calls) {
  return calls.empty() ? 0 : HWY_DYNAMIC_DISPATCH(gemms_workspace)(device, calls);
}

}  // namespace megalith
#endif
