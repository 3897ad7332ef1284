#include "ops/moe/expert_layout.h"

#include <algorithm>

#include "base/integers.h"
#include "kernels/dispatch.h"

namespace megalith {
namespace {

/// The rows that each expert-parallel rank has for each expert.
struct Loads {
  int64_t experts = 0;
  std::vector<double> counts;  // [ranks, experts]

  int64_t of(int rank, int64_t expert) const {
    return static_cast<int64_t>(counts[rank * experts + expert]);
  }
};

/// A dry run has no tokens, and takes the experts to be equally popular.
void assume_balance(const Context& context, const Routing& routing, Loads& loads) {
  const int64_t choices = routing.choices.size();
  const int64_t most =
      routing.capacity ? divide_up(*routing.capacity, context.mesh.token_ranks()) : choices;
  for (int64_t i = 0; i < std::ssize(loads.counts); ++i) {
    const int64_t even = Share{i % loads.experts, loads.experts}.of(choices).count;
    loads.counts[i] = static_cast<double>(std::min(even, most));
  }
}

void count_loads(Context& context, const Routing& routing, Loads& loads) {
  Device& device = context.device;
  Group& ranks = context.mesh.experts;
  const Tensor all = device.empty(DType::kF64, {ranks.size(), routing.experts});
  const Tensor own = all.row_range(ranks.rank(), 1);
  launch(device, CountTokensPerExpert{routing.choices, {own}});
  device.download(ranks.all_gather(own, all).wait(), loads.counts.data());
  if (device.as_dry() != nullptr) assume_balance(context, routing, loads);
}

/// Where ranks split a micro-batch, each has only some of an expert's tokens, and padding would
/// multiply the work.
bool pads(const Context& context, const Routing& routing, bool has_equal_batches) {
  return context.device.is_gpu() && routing.capacity && context.mesh.token_ranks() == 1 &&
         (context.mesh.experts.size() == 1 || (has_equal_batches && context.is_training()));
}

/// Adds a slice of the rows that follow those which `shape` has so far.
void pack(std::vector<PeerSlice>& slices, Shape& shape, int peer, int64_t rows) {
  if (rows > 0) slices.push_back({peer, {shape.size(), rows * shape.columns}});
  shape.rows += rows;
}

/// Every rank's rows for one expert arrive next to each other, so that one GEMM takes them all.
ExpertLayout plan_dispatch(const Loads& loads, const Group& ranks, int64_t width) {
  ExpertLayout layout{.plan = {.sent_shape = {0, width}, .received_shape = {0, width}}};
  auto& [sent, received, sent_shape, received_shape] = layout.plan;
  for (int holder = 0; holder < ranks.size(); ++holder) {
    const Extent held = Share{holder, ranks.size()}.of(loads.experts);
    for (int64_t expert = held.first; expert < held.end(); ++expert) {
      pack(sent, sent_shape, holder, loads.of(ranks.rank(), expert));
      if (holder != ranks.rank()) continue;
      const int64_t first = received_shape.rows;
      for (int sender = 0; sender < ranks.size(); ++sender)
        pack(received, received_shape, sender, loads.of(sender, expert));
      layout.own_experts.runs.push_back({first, received_shape.rows - first});
    }
  }
  return layout;
}

Tensor assign_rows(Device& device, const Routing& routing, int64_t rows_per_expert,
                   const Tensor& offsets = {}) {
  Tensor row_map = device.empty_like(routing.choices);
  launch(device,
         AssignExpertRows{routing.choices, routing.experts, rows_per_expert, row_map, offsets});
  return row_map;
}

Tensor upload_offsets(Device& device, const std::vector<Extent>& runs) {
  std::vector<int64_t> offsets = {0};
  for (const Extent& run : runs) offsets.push_back(run.end());
  return device.indices(offsets);
}

std::vector<Extent> download_runs(Device& device, const Tensor& on_device) {
  std::vector<int64_t> offsets(on_device.size());
  device.download(on_device, offsets.data());
  std::vector<Extent> runs;
  for (size_t i = 1; i < offsets.size(); ++i)
    runs.push_back(Extent::between(offsets[i - 1], offsets[i]));
  return runs;
}

/// The experts' rows follow each other without gaps, and dropped choices leave the last ones
/// unused.
ExpertLayout lay_out_without_waiting(Device& device, const Routing& routing) {
  const int64_t choices = routing.choices.size();
  const int64_t most_rows =
      routing.capacity ? std::min(choices, routing.experts * *routing.capacity) : choices;
  ExpertRows rows{device.empty(DType::kI64, {routing.experts + 1, 1})};
  const Tensor row_map = assign_rows(device, routing, 0, rows.offsets);
  // On the CPU a download costs no wait, and it lets the trainer report idle experts.
  if (device.kind() == DeviceKind::kCpu) rows.runs = download_runs(device, rows.offsets);
  return {.permutation = {row_map, most_rows}, .own_experts = rows};
}

}  // namespace

TokenPermutation padded_permutation(Device& device, const Routing& routing,
                                    int64_t rows_per_expert) {
  return {assign_rows(device, routing, rows_per_expert), routing.experts * rows_per_expert,
          /*has_gaps=*/true};
}

ExpertLayout lay_out_experts(Context& context, const Routing& routing,
                             const ExpertLayoutSettings& settings) {
  const auto [width, is_grouped, has_equal_batches] = settings;
  const Group& ranks = context.mesh.experts;
  if (is_grouped && ranks.size() == 1) return lay_out_without_waiting(context.device, routing);
  const int64_t rows_per_expert = pads(context, routing, has_equal_batches) ? *routing.capacity : 0;
  Loads loads{routing.experts,
              std::vector(ranks.size() * routing.experts, static_cast<double>(rows_per_expert))};
  const Tensor row_map = assign_rows(context.device, routing, rows_per_expert);
  if (rows_per_expert == 0) count_loads(context, routing, loads);
  ExpertLayout layout = plan_dispatch(loads, ranks, width);
  layout.permutation = {row_map, layout.plan.sent_shape.rows, rows_per_expert > 0};
  if (is_grouped)
    layout.own_experts.offsets = upload_offsets(context.device, layout.own_experts.runs);
  return layout;
}

}  // namespace megalith
