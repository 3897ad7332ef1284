#include "ops/parallel/token_chunks.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "kernels/copy.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

int64_t ranks_that_split_the_stream(const Context& context) {
  return context.sequence_parallel ? context.mesh.tensor.size() : 1;
}

int64_t count_token_chunks(const Context& context, int64_t stream_rows) {
  // An FP8 operand is cast as a whole, for its scale, and its rows cannot be packed afterwards.
  if (!overlaps_collectives(context) || (context.fp8 && context.sequence_parallel)) return 1;
  const int64_t tokens = stream_rows * ranks_that_split_the_stream(context);
  const int64_t wanted = context.overlap_chunks > 0
                             ? context.overlap_chunks
                             : usual_token_chunks(context.device.kind(), tokens);
  // A GEMM of one row sums in another order.
  return std::max<int64_t>(std::min(wanted, stream_rows / 2), 1);
}

/// Starts each chunk's collective before it waits for that of the chunk before.
ChunkSource one_chunk_ahead(int64_t count, std::function<Pending(int64_t)> start) {
  return [count, start = std::move(start),
          started = std::make_shared<std::deque<Pending>>()](int64_t chunk) {
    if (chunk == 0) started->push_back(start(0));
    if (chunk + 1 < count) started->push_back(start(chunk + 1));
    Tensor result = started->front().wait();
    started->pop_front();
    return result;
  };
}

}  // namespace

int64_t usual_token_chunks(DeviceKind device, int64_t tokens) {
  // A GEMM with fewer rows reads its weight too often, or leaves much of a GPU idle.
  const int64_t fewest_rows = device == DeviceKind::kCpu ? 512 : 2048;
  return std::clamp<int64_t>(tokens / fewest_rows, 1, 4);
}

TokenChunks::TokenChunks(Context& context, int64_t rows)
    : context_(&context),
      rows_(rows),
      ranks_(ranks_that_split_the_stream(context)),
      count_(count_token_chunks(context, rows)) {}

TokenChunks TokenChunks::of_all(Context& context, int64_t rows) {
  return {context, rows / ranks_that_split_the_stream(context)};
}

Tensor TokenChunks::in_stream(const Tensor& x, int64_t chunk) const {
  return rows_of_chunk(x, {chunk, count_});
}

Tensor TokenChunks::empty_chunk(const Tensor& like, int64_t chunk) const {
  const int64_t rows = Share{chunk, count_}.of(rows_).count;
  return context_->device.empty(like.type(), {ranks_ * rows, like.columns()});
}

/// The chunk's elements as a view, with a row for each rank.
Tensor TokenChunks::by_rank(const Tensor& all, int64_t chunk) const {
  const Extent rows = Share{chunk, count_}.of(rows_);
  return all.view({ranks_, rows_ * all.columns()})
      .column_range(rows.first * all.columns(), rows.count * all.columns());
}

Tensor TokenChunks::read(const Tensor& all, int64_t chunk) const {
  if (ranks_ == 1) return in_stream(all, chunk);
  Tensor packed = empty_chunk(all, chunk);
  const Tensor from = by_rank(all, chunk);
  launch(context_->device, Copy{.from = from, .to = {packed.view(from.shape())}});
  return packed;
}

Tensor TokenChunks::write(const Tensor& all, int64_t chunk,
                          const std::function<void(const Tensor&)>& fill) const {
  Tensor packed = ranks_ == 1 ? in_stream(all, chunk) : empty_chunk(all, chunk);
  fill(packed);
  if (ranks_ == 1) return packed;
  const Tensor to = by_rank(all, chunk);
  launch(context_->device, Copy{.from = packed.view(to.shape()), .to = {to}});
  return packed;
}

ChunkSource TokenChunks::gather(const Tensor& stream) const {
  auto start = [*this, stream, before = context_->device.take_postponed(stream)](int64_t chunk) {
    if (before) before.step(chunk);
    return gather_tokens(*context_, in_stream(stream, chunk));
  };
  if (ranks_ > 1) return one_chunk_ahead(count_, std::move(start));
  return [start = std::move(start)](int64_t chunk) { return start(chunk).wait(); };
}

void TokenChunks::reduce(const Tensor& stream, Step fill, Step finish) const {
  ChunkSource sums =
      one_chunk_ahead(count_, [*this, stream, fill = std::move(fill)](int64_t chunk) {
        const Tensor sum = in_stream(stream, chunk);
        const Tensor partial = ranks_ == 1 ? sum : empty_chunk(stream, chunk);
        fill(chunk, partial);
        Group& group = context_->mesh.tensor;
        return ranks_ == 1 ? group.all_reduce(sum) : group.reduce_scatter(partial, sum);
      });
  context_->device.postpone(
      {stream, count_, [sums = std::move(sums), finish = std::move(finish)](int64_t chunk) {
         finish(chunk, sums(chunk));
       }});
}

}  // namespace megalith
