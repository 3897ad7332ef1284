#include "kernels/embed.h"

#include <algorithm>
#include <utility>

#include "kernels/gpu/grid.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void embed(GpuDevice& device, const Embed& kernel) {
  const auto* ids = kernel.ids.data<int64_t>();
  const auto* positions = kernel.positions.data<int64_t>();
  const auto table = matrix<T>(kernel.table);
  const auto position_table = matrix<T>(kernel.position_table);
  const auto out = matrix<T>(kernel.out);
  const int64_t first_id = kernel.first_id;
  for_each_group(device, kernel.out.shape(), [=] __device__(int64_t token, int64_t column) {
    const int64_t row = ids[token] - first_id;
    Group values = row >= 0 && row < table.rows ? table.load(row, column) : Group{};
    if (position_table) values = values + position_table.load(positions[token], column);
    out.store(token, column, values);
  });
}

/// The high half is a row of the table, and the low half the row of a matrix to add to it.
using Term = uint64_t;

__device__ Term term_of(int64_t target, int64_t source) { return target << 32 | source; }
__device__ int64_t target_of(Term term) { return static_cast<int64_t>(term >> 32); }
__device__ int64_t source_of(Term term) { return static_cast<uint32_t>(term); }

/// The number of terms of a sorted run that are smaller than `term`.
__device__ int64_t count_below(const Term* run, int64_t length, Term term) {
  int64_t below = 0;
  while (below < length) {
    const int64_t middle = (below + length) / 2;
    if (run[middle] < term) {
      below = middle + 1;
    } else {
      length = middle;
    }
  }
  return below;
}

/// A merge sort. All terms are distinct, so a term's position is the number of smaller terms in the
/// merged runs. The result is left in `terms`, which may be swapped with `spare`.
void sort_terms(GpuDevice& device, int64_t count, Term*& terms, Term*& spare) {
  constexpr int64_t kRunsMerged = 16;
  for (int64_t length = 1; length < count; length *= kRunsMerged) {
    const Term* from = terms;
    Term* to = spare;
    for_each_thread(device, count, [=] __device__(int64_t i) {
      const int64_t first = i & -(length * kRunsMerged);
      const int64_t end = smaller(count, first + length * kRunsMerged);
      int64_t position = first;
      for (int64_t run = first; run < end; run += length)
        position += count_below(from + run, smaller(length, end - run), from[i]);
      to[position] = from[i];
    });
    std::swap(terms, spare);
  }
}

/// Sorted terms, and the matrix from which they come. Targets past the table are skipped.
template <class T>
struct Terms {
  Term* list;
  Matrix<T> sources;
};

/// Sums each chunk of the terms by target. A target's first chunk adds its sum to the table, which
/// thus has one writer for each row. Its later chunks leave theirs in `carries`, one for a chunk.
template <class T>
void add_chunks(GpuDevice& device, Terms<T> terms, Matrix<float> table, Terms<float> carries) {
  const Shape shape = {carries.sources.rows, table.columns};
  for_each_group(device, shape, [=] __device__(int64_t chunk, int64_t column) {
    int64_t at = chunk * EmbedBackward::kGpuChunk;
    const int64_t end = smaller(terms.sources.rows, at + EmbedBackward::kGpuChunk);
    bool continues = at > 0 && target_of(terms.list[at - 1]) == target_of(terms.list[at]);
    if (column == 0)
      carries.list[chunk] = term_of(continues ? target_of(terms.list[at]) : table.rows, chunk);
    for (; at < end; continues = false) {
      const int64_t target = target_of(terms.list[at]);
      Group total = target < table.rows && !continues ? table.load(target, column) : Group{};
      for (; at < end && target_of(terms.list[at]) == target; ++at) {
        if (target < table.rows)
          total = total + terms.sources.load(source_of(terms.list[at]), column);
      }
      if (continues) {
        carries.sources.store(chunk, column, total);
      } else if (target < table.rows) {
        table.store(target, column, total);
      }
    }
  });
}

/// Sorts the tokens by their rows and sums them in a tree, so that no thread adds more than a chunk
/// however frequent an id is. The order depends on the ids alone, and there are no atomics.
template <class T>
void embed_backward(GpuDevice& device, const EmbedBackward& kernel) {
  const auto* ids = kernel.ids.data<int64_t>();
  const auto gradient = matrix<T>(kernel.out_gradient);
  const auto table = matrix<float>(kernel.table_gradient);
  const int64_t first_id = kernel.first_id;
  if (std::max(table.rows, gradient.rows) > INT32_MAX)
    fail_on_gpu("sort 2^31 tokens, or rows of a table");

  auto* terms = static_cast<Term*>(device.workspace(kernel.gpu_workspace_bytes()));
  Term* spare = terms + gradient.rows;
  auto* free_rows = reinterpret_cast<float*>(spare + gradient.rows);
  for_each_thread(device, gradient.rows, [=] __device__(int64_t token) {
    const int64_t row = ids[token] - first_id;
    terms[token] = term_of(row >= 0 && row < table.rows ? row : table.rows, token);
  });
  sort_terms(device, gradient.rows, terms, spare);

  const auto add_level = [&]<class Source>(Matrix<Source> sources) {
    const int64_t chunks = divide_up(sources.rows, EmbedBackward::kGpuChunk);
    const Matrix<float> carried = {free_rows, chunks, table.columns, table.columns};
    add_chunks<Source>(device, {terms, sources}, table, {spare, carried});
    free_rows += chunks * table.columns;
    std::swap(terms, spare);
    return carried;
  };
  for (Matrix<float> left = add_level(gradient); left.rows > 1;) left = add_level(left);
}

}  // namespace

void Embed::run(GpuDevice& device) const {
  with_type(out.type(), [&]<class T>(T) { embed<T>(device, *this); });
}

void EmbedBackward::run(GpuDevice& device) const {
  if (table_gradient.rows() == 0) return;
  with_type(out_gradient.type(), [&]<class T>(T) { embed_backward<T>(device, *this); });
}

}  // namespace megalith
