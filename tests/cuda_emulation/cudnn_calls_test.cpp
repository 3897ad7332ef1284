// Which attention goes to cuDNN, and that cutting it into calls changes nothing.
#include <gtest/gtest.h>

#include <numeric>

#include "device/open.h"
#include "kernels/attention.h"
#include "kernels/copy.h"
#include "machine.h"
#include "support/host_values.h"

namespace megalith {
namespace {

using Counts = std::vector<int64_t>;

/// With 4 heads over 2.
struct AttentionJob {
  Counts lengths = Counts(6, 128);
  DType type = DType::kBF16;
  int64_t head_size = 8;
  AttentionMask mask;
  float dropout = 0;
  int64_t sample = 0;
  int64_t workspace_bytes = 2 * kGiB;  ///< That the GPU's size allows.
  emulation::Machine machine;
  DeviceSettings settings;
  Alibi alibi;
  float cap = 0;
  bool finds_largest_scores = false;
  bool reads_cache = false;
};

struct Passes {
  Counts calls;  ///< The sequences of each call of cuDNN.
  std::vector<float> v, out, q_gradient, k_gradient, v_gradient;
};

/// The result's gradient is the result.
Passes attend(AttentionJob job) {
  emulation::machine() = job.machine;
  emulation::machine().reported_bytes = 32 * job.workspace_bytes;
  job.settings.kind = DeviceKind::kCuda;
  const auto gpu = open_device(job.settings).device;
  Counts offsets = {0};
  std::partial_sum(job.lengths.begin(), job.lengths.end(), std::back_inserter(offsets));
  const int64_t tokens = offsets.back();
  Counts origins;
  for (int64_t position = 0; position < tokens; ++position)
    origins.insert(origins.end(), {job.sample, position});
  uint64_t draws = 0;
  const auto random = [&](int64_t heads) {
    const Tensor floats = gpu->empty(DType::kF32, {tokens, heads * job.head_size});
    Tensor rounded = gpu->empty(job.type, floats.shape());
    launch(*gpu, FillNormal{floats, {++draws}, 0, floats.columns()});
    launch(*gpu, Copy{floats, {rounded}});
    return rounded;
  };
  const Segments segments = Segments::upload(*gpu, offsets);
  const Tensor largest = gpu->empty(DType::kF32, {tokens, 4});
  launch(*gpu, Fill{largest});
  const AttentionOperands operands = {
      .q = random(4),
      .k = random(2),
      .v = random(2),
      .head_size = job.head_size,
      .mask = job.mask,
      .scale = 0.25F,
      .query_segments = segments,
      .key_segments = segments,
      .dropout = {job.dropout, {7}, gpu->indices(origins, 2)},
      .out = random(4),
      .lse = gpu->empty_like(largest),
      .alibi = job.alibi,
      .cap = job.cap,
      .largest_scores = job.finds_largest_scores ? largest : Tensor(),
      .reads_cache = job.reads_cache};
  const AttentionBackward backward = {operands, operands.out, random(4), random(2), random(2)};
  launch(*gpu, Attention{operands});
  launch(*gpu, backward);
  return {emulation::machine().cudnn_batches,   values_of(*gpu, operands.v),
          values_of(*gpu, operands.out),        values_of(*gpu, backward.q_gradient),
          values_of(*gpu, backward.k_gradient), values_of(*gpu, backward.v_gradient)};
}

void expect_same_results(const Passes& a, const Passes& b) {
  EXPECT_TRUE(a.out == b.out);
  EXPECT_TRUE(a.q_gradient == b.q_gradient);
  EXPECT_TRUE(a.k_gradient == b.k_gradient);
  EXPECT_TRUE(a.v_gradient == b.v_gradient);
}

/// The scores of one key/value head of 128 tokens.
constexpr int64_t kHeadBytes = int64_t{2} * 128 * 128 * 2;

TEST(CudnnCalls, TakeOnlyWhatSuitsCudnn) {
  const Counts two = {64, 64};
  EXPECT_EQ(attend({two}).calls, (Counts{2, 2}));
  EXPECT_EQ(attend({.lengths = two, .mask = {.window = 20}}).calls, (Counts{2, 2}));
  EXPECT_EQ(attend({.lengths = two, .head_size = 136}).calls, Counts{2});
  EXPECT_EQ(attend({.lengths = two, .type = DType::kF32}).calls, Counts{});
  EXPECT_EQ(attend({.lengths = two, .head_size = 6}).calls, Counts{});
  EXPECT_EQ(attend({{17, 17}}).calls, Counts{});
}

TEST(CudnnCalls, TakeOnlyTheFormsOfSoftmaxThatCudnnHas) {
  const Counts one = {128};
  EXPECT_EQ(attend({.lengths = one, .cap = 5}).calls, Counts{});
  EXPECT_EQ(attend({.lengths = one, .finds_largest_scores = true}).calls, (Counts{1, 1}));
  EXPECT_EQ(attend({.lengths = one, .dropout = 0.5F, .finds_largest_scores = true}).calls,
            Counts{});
  EXPECT_EQ(attend({.lengths = one, .alibi = {4}}).calls, (Counts{1, 1}));
  // cuDNN derives the slopes from the heads of a call.
  EXPECT_EQ(attend({.lengths = one, .alibi = {8}}).calls, Counts{});
  EXPECT_EQ(attend({.lengths = one, .workspace_bytes = kHeadBytes, .alibi = {4}}).calls, Counts{});
}

TEST(CudnnCalls, LeaveAPromptThatFillsAKvCacheToOurKernel) {
  EXPECT_EQ(attend({.lengths = {77}}).calls, (Counts{1, 1}));
  EXPECT_EQ(attend({.lengths = {77}, .reads_cache = true}).calls, Counts{});
}

TEST(CudnnCalls, TakeUnequalLengthsBackwardsOnAmpereOnlyWithAtomics) {
  AttentionJob job{{70, 3, 128}};
  EXPECT_EQ(attend(job).calls, (Counts{2, 1, 2, 1}));
  job.machine.capability = kAmpere;
  EXPECT_EQ(attend(job).calls, (Counts{2, 1}));
  job.settings.fast_attention = true;
  EXPECT_EQ(attend(job).calls, (Counts{2, 1, 2, 1}));
}

TEST(CudnnCalls, AreCutBySequenceAndThenByHead) {
  const Passes whole = attend({});
  const Passes halves = attend({.workspace_bytes = 8 * kHeadBytes});
  const Passes heads = attend({.workspace_bytes = kHeadBytes / 4});
  EXPECT_EQ(whole.calls, (Counts{6, 6}));
  EXPECT_EQ(halves.calls, Counts(4, 3));
  EXPECT_EQ(heads.calls, Counts(24, 1));
  expect_same_results(halves, whole);
  expect_same_results(heads, whole);
}

TEST(CudnnCalls, LeaveAHeadThatIsTooLongToOurBackwardKernel) {
  AttentionJob job{.lengths = {128}, .workspace_bytes = kHeadBytes / 8};
  EXPECT_EQ(attend(job).calls, Counts(2, 1));
  job.settings.fast_attention = true;
  EXPECT_EQ(attend(job).calls, Counts(4, 1));
}

TEST(CudnnCalls, TakeMoreDocumentsAtOnceWhereTheyAreShort) {
  const Counts documents = {5, 90, 1, 128, 17, 200, 64, 30, 2};
  const Passes runs = attend({.lengths = documents, .workspace_bytes = 16 * kHeadBytes});
  EXPECT_EQ(runs.calls, (Counts{4, 2, 2, 1, 4, 2, 2, 1}));
  expect_same_results(runs, attend({.lengths = documents, .workspace_bytes = kHeadBytes}));
}

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

TEST(CudnnCalls, DrawOneMaskInBothPasses) {
  const AttentionJob plain{.lengths = {70, 3, 128}, .dropout = 0.5F};
  std::vector<AttentionJob> jobs(5, plain);
  jobs[1].workspace_bytes = kHeadBytes;
  jobs[2].machine.capability = kAmpere;
  jobs[3].machine.widest_cudnn_backward = 0;
  jobs[4].settings.portable_dropout = true;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Passes passes = attend(jobs[i]);
    EXPECT_EQ(passes.calls.empty(), i >= 2);
    // The result is linear in v, so this holds for one mask, and fails by far for two.
    EXPECT_NEAR(dot(passes.v_gradient, passes.v) / dot(passes.out, passes.out), 1, 0.01) << i;
  }
}

TEST(CudnnCalls, DrawAMaskThatDependsOnTheSample) {
  AttentionJob job{.lengths = {128}, .dropout = 0.5F};
  const Passes first = attend(job);
  expect_same_results(attend(job), first);
  job.sample = 1;
  EXPECT_TRUE(attend(job).out != first.out);
}

}  // namespace
}  // namespace megalith
