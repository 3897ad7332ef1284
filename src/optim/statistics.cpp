#include "optim/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/sum.h"

namespace megalith {
namespace {

using enum SumMagnitudes::Total;

enum Quantity { kWeights, kGradient, kFirstMoment, kSecondMoment, kQuantities };

/// What is known of one quantity: SumMagnitudes' totals, and the count of elements.
constexpr int kCount = kTotals;
using Row = std::array<double, kCount + 1>;
using Table = std::array<Row, kQuantities>;

template <class Visit>
void for_buffers(const Portion& portion, bool with_state, const Visit& visit) {
  visit(kWeights, portion.shard.master);
  visit(kGradient, portion.shard.gradient);
  if (!with_state) return;
  const std::vector<std::string_view> names = state_names(portion.rule);
  for (size_t i = 0; i < names.size(); ++i) {
    visit(names[i] == ".second_moment" ? kSecondMoment : kFirstMoment, portion.state[i]);
  }
}

void measure_own(const Portions& portions, bool with_state, const Tensor& table) {
  Table counts{};
  for (const Portion& portion : portions.all()) {
    for_buffers(portion, with_state, [&](Quantity quantity, const Tensor&) {
      counts.at(quantity)[kCount] += static_cast<double>(portion.shard.owned_count());
    });
  }
  portions.device().upload(counts.data(), table);
  const Tensor worked = portions.to_worker(table);
  const Accesses reading{Access::kRead, Access::kRead, with_state ? Access::kRead : Access::kNone};
  portions.visit(reading, [&](const Portion& portion) {
    for_buffers(portion, with_state, [&](Quantity quantity, const Tensor& flat) {
      for (const Tensor& part : portion.shard.owned_parts(flat)) {
        launch(portions.worker(), SumMagnitudes{part, worked.slice({quantity, 0, {1, kTotals}})});
      }
    });
  });
  portions.to_device(worked, table);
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

ModelStatistics measure_model(Group& all, const Portions& portions, bool with_state) {
  Device& device = portions.device();
  constexpr Shape kTable{kQuantities, kCount + 1};
  const Tensor gathered = device.empty(DType::kF64, {all.size(), kQuantities * kTable.columns});
  const Tensor own = gathered.row_range(all.rank(), 1).view(kTable);
  measure_own(portions, with_state, own);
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
