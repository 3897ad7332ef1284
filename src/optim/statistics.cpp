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

void measure_local(const ParamGroups& groups, bool with_state, const Tensor& table) {
  Table counts{};
  for (const ParamGroup& group : groups.all()) {
    for_buffers(group, with_state, [&](Quantity quantity, const Tensor&) {
      counts.at(quantity)[kCount] += static_cast<double>(group.shard.owned_count());
    });
  }
  groups.device().upload(counts.data(), table);
  const Tensor local_copy = groups.to_update_device(table);
  const Accesses reading{Access::kRead, Access::kRead, with_state ? Access::kRead : Access::kNone};
  groups.visit(reading, [&](const ParamGroup& group) {
    for_buffers(group, with_state, [&](Quantity quantity, const Tensor& flat) {
      for (const Tensor& part : group.shard.owned_parts(flat)) {
        launch(groups.update_device(),
               SumMagnitudes{part, local_copy.slice({quantity, 0, {1, kTotals}})});
      }
    });
  });
  groups.copy_back(local_copy, table);
}

Row join(const std::vector<Table>& tables, Quantity quantity) {
  Row joined{};
  for (const Table& table : tables) {
    for (size_t i = 0; i < joined.size(); ++i) {
      const double term = table.at(quantity).at(i);
      joined.at(i) = i == kLargest ? std::max(joined.at(i), term) : joined.at(i) + term;
    }
  }
  return joined;
}

Magnitudes magnitudes_of(const Row& row) {
  return {std::sqrt(row[kSquares]), row[kMagnitudes], row[kLargest]};
}

}  // namespace

ModelStatistics measure_model(Group& all, const ParamGroups& groups, bool with_state) {
  Device& device = groups.device();
  constexpr Shape kTable{kQuantities, kCount + 1};
  const Tensor gathered = device.empty(DType::kF64, {all.size(), kQuantities * kTable.columns});
  const Tensor own = gathered.row_range(all.rank(), 1).view(kTable);
  measure_local(groups, with_state, own);
  std::vector<Table> tables(all.size());
  device.download(all.all_gather(own, gathered).wait(), tables.data());

  const Row gradient = join(tables, kGradient);
  ModelStatistics statistics{
      .weights = magnitudes_of(join(tables, kWeights)),
      .zero_gradients = static_cast<int64_t>(gradient[kCount] - gradient[kNonZeros])};
  if (const Row first = join(tables, kFirstMoment); first[kCount] > 0) {
    statistics.first_moment = magnitudes_of(first);
  }
  if (const Row second = join(tables, kSecondMoment); second[kCount] > 0) {
    statistics.second_moment = magnitudes_of(second);
    statistics.second_moment_root =
        Magnitudes{std::sqrt(second[kMagnitudes]), second[kRoots], std::sqrt(second[kLargest])};
  }
  return statistics;
}

}  // namespace megalith
