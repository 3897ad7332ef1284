#include "ops/loss/select.h"

#include <algorithm>
#include <vector>

#include "kernels/embed.h"

namespace megalith {
namespace {

constexpr int64_t kNoRow = -1;

struct Pick {
  int64_t token;
  int64_t label;
};

/// Row i is x's row rows[i], or zeros.
Tensor rows_of(Device& device, const Tensor& x, const Tensor& rows) {
  Tensor out = device.empty(x.type(), {rows.rows(), x.columns()});
  launch(device, Embed{.ids = rows, .table = x, .out = out});
  return out;
}

/// For each rank that shares the stream, the picks in its part, whose tokens count from its start.
std::vector<std::vector<Pick>> picks_by_rank(const std::vector<Pick>& picks, const Extent& stream,
                                             Share share) {
  std::vector<std::vector<Pick>> parts(share.parts);
  const int64_t first = stream.first - share.index * stream.count;
  for (const auto& [token, label] : picks) {
    if (const int64_t place = token - first; place >= 0 && place < share.parts * stream.count)
      parts[place / stream.count].push_back({place % stream.count, label});
  }
  return parts;
}

/// `wanted` has a label, or kNoLabel, for each token of the micro-batch.
Selected select(Context& context, const Batch& batch, const Value& x,
                const std::vector<int64_t>& wanted) {
  std::vector<Pick> picks;
  for (int64_t token = 0; const int64_t label : batch.split->own(wanted)) {
    if (label != kNoLabel) picks.push_back({token, label});
    ++token;
  }
  const Share share = context.sequence_parallel ? context.mesh.tensor.share() : Share();
  const std::vector<std::vector<Pick>> parts = picks_by_rank(picks, batch.stream, share);
  size_t count = 1;
  for (const std::vector<Pick>& part : parts) count = std::max(count, part.size());
  std::vector<int64_t> labels;
  for (const std::vector<Pick>& part : parts) {
    for (size_t i = 0; i < count; ++i) labels.push_back(i < part.size() ? part[i].label : kNoLabel);
  }
  std::vector<int64_t> rows(count, kNoRow);
  std::vector<int64_t> inverse(batch.stream.count, kNoRow);
  for (int64_t i = 0; const Pick& pick : parts[share.index]) {
    rows[i] = pick.token;
    inverse[pick.token] = i++;
  }

  Device& device = context.device;
  const Value out{rows_of(device, x.tensor, device.indices(rows))};
  context.tape.record(
      out, [&device, slot = x.slot, back = device.indices(inverse)](const Tensor& gradient) {
        slot->give(device, rows_of(device, gradient, back));
      });
  return {out, device.indices(labels)};
}

}  // namespace

bool has_sparse_targets(const Batch& batch) {
  if (batch.host == nullptr) return false;
  const std::vector<int64_t>& labels = batch.host->labels;
  return 8 * std::ranges::count(labels, kNoLabel) > std::ssize(labels);
}

Selected select_targets(Context& context, const Batch& batch, const Value& x) {
  return select(context, batch, x, batch.host->labels);
}

Value select_last_tokens(Context& context, const Batch& batch, const Value& x) {
  std::vector<int64_t> rows;
  for (const int64_t end : std::span(batch.host->offsets).subspan(1)) rows.push_back(end - 1);
  return {rows_of(context.device, x.tensor, context.device.indices(rows))};
}

Selected select_first_tokens(Context& context, const Batch& batch, const Value& x) {
  const HostBatch& host = *batch.host;
  std::vector<int64_t> labels(host.tokens.size(), kNoLabel);
  for (size_t sample = 0; sample < host.sentence_labels.size(); ++sample)
    labels[host.offsets[sample]] = host.sentence_labels[sample];
  return select(context, batch, x, labels);
}

}  // namespace megalith
