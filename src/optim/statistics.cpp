#include "optim/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/sum.h"

namespace megalith {
namespace {

using enum SumMagnitudes::Total;

enum Quantity { kWeights, kGradient, kFirstMoment, kSecondMoment, kQuantities };

/// A row holds SumMagnitudes' totals for one quantity, and then its number of elements.
constexpr int kCount = kTotals;
using Row = std::array<double, kCount + 1>;
using Table = std::array<Row, kQuantities>;

template <class Visit>
void for_buffers(const ParamGroup& group, bool with_state, const Visit& visit) {
  visit(kWeights, group.shard.master);
  visit(kGradient, group.shard.gradient);
  if (!with_state) return;
  const std::vector<std::string_view> names = state_names(group.kind);
  for (size_t i = 0; i < names.size(); ++i) {
    visit(names[i] == ".second_moment" ? kSecondMoment : kFirstMoment, group.state[i]);
  }
}

/// Calls `visit(quantity, x, first)` for all that this rank owns, where `first` is the place of x
/// in its unit.
template <class Visit>
void for_owned_parts(const ParamGroups& groups, bool with_state, const Visit& visit) {
  const Accesses reading{Access::kRead, Access::kRead, with_state ? Access::kRead : Access::kNone};
  groups.visit(reading, [&](const ParamGroup& group) {
    for_buffers(group, with_state, [&](Quantity quantity, const Tensor& flat) {
      for (const Extent& part : group.shard.owned_parts())
        visit(quantity, group.shard.within(flat, part), part.first);
    });
  });
}

void measure_local(const ParamGroups& groups, bool with_state, const Tensor& table) {
  Table counts{};
  for (const ParamGroup& group : groups.all()) {
    for_buffers(group, with_state, [&](Quantity quantity, const Tensor&) {
      counts.at(quantity)[kCount] += static_cast<double>(group.shard.owned_count());
    });
  }
  groups.device().upload(counts.data(), table);
  const Tensor local_copy = groups.to_update_device(table);
  for_owned_parts(groups, with_state, [&](Quantity quantity, const Tensor& x, int64_t /*first*/) {
    launch(groups.update_device(), SumMagnitudes{x, local_copy.slice({quantity, 0, {1, kTotals}})});
  });
  groups.copy_back(local_copy, table);
}

/// Sums each rank's table over all ranks, except for the maxima.
Table join_ranks(Device& device, Mesh& mesh, const Tensor& table) {
  Table joined{};
  device.download(table, joined.data());
  std::array<double, kQuantities> largest{};
  std::ranges::transform(joined, largest.begin(), [](const Row& row) { return row[kLargest]; });
  mesh.world.maximize_non_negative(largest);
  device.download(mesh.all.all_reduce(table).wait(), joined.data());
  for (size_t i = 0; i < joined.size(); ++i) joined.at(i)[kLargest] = largest.at(i);
  return joined;
}

/// Replaces the totals that rounding affects by exact sums over all ranks.
void sum_exactly(Group& all, const ParamGroups& groups, bool with_state, Table& table) {
  using Terms = AddExactly::Terms;
  static_assert(kSquares == 0 && kMagnitudes == 1 && kRoots == 2);
  constexpr std::array kTerms = {Terms::kSquares, Terms::kMagnitudes, Terms::kRoots};
  constexpr int64_t kSums = kTerms.size();
  const Tensor sums = exact_sum::zeros(groups.device(), kQuantities * kSums);
  const Tensor local_copy = groups.to_update_device(sums);
  for_owned_parts(groups, with_state, [&](Quantity quantity, const Tensor& x, int64_t first) {
    for (int64_t i = 0; i < kSums; ++i) {
      launch(groups.update_device(),
             AddExactly{x, kTerms.at(i), local_copy.row_range(quantity * kSums + i, 1), first});
    }
  });
  groups.copy_back(local_copy, sums);
  std::vector<int64_t> words(sums.size());
  groups.device().download(all.all_reduce(sums).wait(), words.data());
  for (int64_t i = 0; i < sums.rows(); ++i)
    table.at(i / kSums).at(i % kSums) = exact_sum::value(&words[i * exact_sum::kWords]);
}

Magnitudes magnitudes_of(const Row& row) {
  return {std::sqrt(row[kSquares]), row[kMagnitudes], row[kLargest]};
}

}  // namespace

ModelStatistics measure_model(Mesh& mesh, const ParamGroups& groups, bool with_state,
                              bool is_reproducible) {
  Device& device = groups.device();
  const Tensor table = device.empty(DType::kF64, {kQuantities, kCount + 1});
  measure_local(groups, with_state, table);
  Table totals = join_ranks(device, mesh, table);
  if (is_reproducible) sum_exactly(mesh.all, groups, with_state, totals);

  const Row& gradient = totals[kGradient];
  ModelStatistics statistics{
      .weights = magnitudes_of(totals[kWeights]),
      .zero_gradients = static_cast<int64_t>(gradient[kCount] - gradient[kNonZeros])};
  if (const Row& first = totals[kFirstMoment]; first[kCount] > 0) {
    statistics.first_moment = magnitudes_of(first);
  }
  if (const Row& second = totals[kSecondMoment]; second[kCount] > 0) {
    statistics.second_moment = magnitudes_of(second);
    statistics.second_moment_root =
        Magnitudes{std::sqrt(second[kMagnitudes]), second[kRoots], std::sqrt(second[kLargest])};
  }
  return statistics;
}

}  // namespace megalith
