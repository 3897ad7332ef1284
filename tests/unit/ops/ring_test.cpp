#include "ops/attention/ring.h"

#include <numeric>

#include "device/cpu/cpu_device.h"
#include "harness.h"
#include "support/host_values.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

constexpr Heads kRingHeads{4, 2, 3};

/// Samples, each as the lengths of its documents.
using Documents = std::vector<std::vector<int64_t>>;

PackedTokens packed(const Documents& samples) {
  PackedTokens host;
  for (int64_t number = 0; const std::vector<int64_t>& lengths : samples) {
    host.add_segment(std::vector<int64_t>(std::reduce(lengths.begin(), lengths.end())), number++);
    host.offsets.pop_back();
    for (const int64_t length : lengths) host.offsets.push_back(host.offsets.back() + length);
  }
  return host;
}

/// Moves matrices with a row for each token of a micro-batch to a rank's rows, and back.
class OwnRows {
 public:
  OwnRows(Device& device, const Batch& batch)
      : device_(device), rows_(batch.origins.rows()), all_(batch.split->all_tokens()) {
    std::iota(all_.begin(), all_.end(), 0);
    own_ = batch.split->own(all_);
  }

  Tensor random(const std::string& name, int64_t width) const {
    const HostMatrix all = random_matrix(name, {std::ssize(all_), width});
    const HostMatrix own = tabulate({rows_, width}, [&](int64_t i, int64_t j) {
      return i < std::ssize(own_) ? all(own_[i], j) : 0;
    });
    return tensor_of(device_, own.values, own.shape);
  }

  HostMatrix among_zeros(const Tensor& own) const {
    const int64_t width = own.columns();
    HostMatrix all = filled({std::ssize(all_), width}, 0);
    const std::vector<float> values = values_of(device_, own);
    for (int64_t i = 0; i < std::ssize(own_); ++i)
      std::copy_n(&values[i * width], width, &all.values[own_[i] * width]);
    return all;
  }

 private:
  Device& device_;
  int64_t rows_;
  std::vector<int64_t> all_;
  std::vector<int64_t> own_;
};

struct RingCase {
  Documents samples;
  AttentionMask mask;
  bool has_alibi = false;
  int64_t bias_rows = 0;
  Documents source;  ///< For cross-attention.
};

/// The output and the gradients, as far as this rank has them.
std::vector<HostMatrix> attend_on(World& world, const RingCase& test) {
  CpuDevice device(1);
  Mesh mesh(world, device, {.context = world.size()});
  HostBatch host{packed(test.samples)};
  host.source = packed(test.source);
  const Batch batch = upload(device, mesh, false, host);
  const OwnRows queries(device, batch);
  const OwnRows keys(device, batch.source ? *batch.source : batch);
  const Value q{queries.random("q", kRingHeads.width(kQ))};
  const Value kv{keys.random("kv", kRingHeads.width(kKv))};
  const Shape bias_shape{test.bias_rows, kRingHeads.queries};
  Value bias;
  if (test.bias_rows > 0)
    bias.tensor = tensor_of(device, random_matrix("bias", bias_shape).values, bias_shape);

  Context context(device, mesh, {.purpose = Purpose::kTraining});
  const AttentionSite site{.heads = kRingHeads,
                           .dropout = {0.3},
                           .mask = test.mask,
                           .is_cross = !test.source.empty(),
                           .cap = 3,
                           .alibi_heads = test.has_alibi ? kRingHeads.queries : 0};
  const Value out = attention(context, batch, site, {{q, kQ}, {kv, kKv}}, bias);
  out.slot->give(device, queries.random("gradient", kRingHeads.width(kQ)));
  context.tape.backward();
  std::vector<HostMatrix> results = {queries.among_zeros(out.tensor),
                                     queries.among_zeros(q.slot->take()),
                                     keys.among_zeros(kv.slot->take())};
  if (bias.tensor) results.push_back({bias_shape, values_of(device, bias.slot->take())});
  return results;
}

void expect_as_on_one_rank(const RingCase& test) {
  World alone;
  const std::vector<HostMatrix> expected = attend_on(alone, test);
  for (const int ranks : {2, 3, 5}) {
    std::vector<std::vector<HostMatrix>> parts(ranks);
    const auto attend = [&](World& world) { parts[world.rank()] = attend_on(world, test); };
    ASSERT_EQ(run_ranks(ranks, attend), std::vector<std::string>(ranks));
    for (size_t i = 0; i < expected.size(); ++i) {
      HostMatrix sum = filled(expected[i].shape, 0);
      for (const std::vector<HostMatrix>& part : parts) sum = sum + part[i];
      EXPECT_TRUE(is_close(sum, expected[i])) << " in result " << i << " on " << ranks << " ranks";
    }
  }
}

const Documents kWithDocuments = {{5, 1, 17, 4}, {2}, {9, 21}};
const Documents kUneven = {{23}, {1}, {12}};

TEST(ContextSplit, GivesEveryRankTheSameNumberOfCausalScores) {
  constexpr int64_t kRanks = 3;
  constexpr int64_t kLength = 24;
  const PackedTokens host = packed({{kLength}, {kLength}});
  for (int64_t rank = 0; rank < kRanks; ++rank) {
    const std::vector<int64_t> positions = ContextSplit(host, {rank, kRanks}).own(host.positions);
    EXPECT_EQ(std::ssize(positions), 2 * kLength / kRanks);
    EXPECT_EQ(std::reduce(positions.begin(), positions.end()), kLength * (kLength - 1) / kRanks);
  }
}

TEST(RingAttention, IsCausalWithinDocuments) {
  expect_as_on_one_rank({{{60}}});
  expect_as_on_one_rank({kWithDocuments});
  expect_as_on_one_rank({{{1}}});  // All ranks but the first have only padding.
}

TEST(RingAttention, KeepsToASlidingWindow) {
  for (const int64_t window : {1, 2, 3, 7, 8, 16, 100}) {
    SCOPED_TRACE(window);
    expect_as_on_one_rank({kWithDocuments, {.window = window}, window % 2 == 1});
  }
}

TEST(RingAttention, ShiftsAlibiAndTheRelativeBias) {
  for (const bool is_causal : {true, false}) {
    expect_as_on_one_rank({kUneven, {is_causal}, true});
    for (const int64_t rows : {5, 61}) expect_as_on_one_rank({kUneven, {is_causal}, false, rows});
  }
}

TEST(RingAttention, AttendsToAnEncoder) {
  expect_as_on_one_rank(
      {.samples = kUneven, .mask = {.is_causal = false}, .source = {{2}, {19}, {8}}});
}

}  // namespace
}  // namespace megalith
