// Takes the place of src/kernels/cuda/cutlass, with plain loops behind the same contract.
#include "kernels/cuda/cutlass/grouped.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "machine.h"

namespace megalith {
namespace {

/// Queued work cannot report a status, so this ends the program.
void require_of_gemm(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "CUTLASS needs %s\n", rule);
  std::abort();
}

/// One of a GEMM's matrices, as it is stored.
struct StoredMatrix {
  char* start;
  int64_t row_bytes;
  DType type;
  int64_t rows;
  int64_t columns;

  StoredMatrix(const GemmTable::Matrices& matrices, int index, DType element, int64_t height,
               int64_t width)
      : start(static_cast<char*>(matrices.starts[index])),
        row_bytes(matrices.strides[index] * size_of(element)),
        type(element),
        rows(height),
        columns(width) {
    require_of_gemm(reinterpret_cast<uintptr_t>(start) % 16 == 0 && row_bytes % 16 == 0 &&
                        columns * size_of(type) % 16 == 0,
                    "rows that start and end on 16 bytes");
  }

  std::vector<float> read() const {
    std::vector<float> values(rows * columns);
    for (int64_t i = 0; i < rows; ++i)
      widen(start + i * row_bytes, type, &values[i * columns], columns);
    return values;
  }

  void write(const std::vector<float>& values) const {
    for (int64_t i = 0; i < rows; ++i)
      narrow(&values[i * columns], start + i * row_bytes, type, columns);
  }
};

void multiply_entry(const GemmTable& table, int index) {
  const auto [m, n, k] = table.sizes[index];
  if (m == 0) return;
  require_of_gemm(m > 0 && n > 0 && k > 0, "positive sizes");
  const bool transpose_a = table.form == GemmTable::Form::kTN;
  const bool transpose_b = table.form == GemmTable::Form::kNT;
  const DType out = transpose_a ? DType::kF32 : table.type;
  const StoredMatrix a(table.a, index, table.type, transpose_a ? k : m, transpose_a ? m : k);
  const StoredMatrix b(table.b, index, table.type, transpose_b ? n : k, transpose_b ? k : n);
  const StoredMatrix c(table.c, index, out, m, n);
  const StoredMatrix addend(table.addend, index, out, m, n);
  require_of_gemm(!table.has_addend || addend.row_bytes == (transpose_a ? c.row_bytes : 0),
                  "a bias for a 16-bit result, and a matrix like c for an fp32 one");
  const std::vector<float> left = a.read();
  const std::vector<float> right = b.read();
  std::vector<float> sums = table.has_addend ? addend.read() : std::vector<float>(int64_t{m} * n);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      double sum = sums[i * n + j];
      for (int64_t p = 0; p < k; ++p) {
        sum += double{left[transpose_a ? p * m + i : i * k + p]} *
               right[transpose_b ? j * k + p : p * n + j];
      }
      sums[i * n + j] = static_cast<float>(sum);
    }
  }
  c.write(sums);
}

}  // namespace

bool try_cutlass(const GemmTable& table, void* workspace, int64_t workspace_bytes,
                 cudaStream_t stream) {
  require_of_gemm(table.type == DType::kBF16 || table.type == DType::kF16, "a 16-bit type");
  require_of_gemm(reinterpret_cast<uintptr_t>(workspace) % 128 == 0, "an aligned workspace");
  stream->queue.emplace_back([=] {
    std::memset(workspace, 0xff, workspace_bytes);
    for (int index = 0; index < table.count; ++index) multiply_entry(table, index);
  });
  return true;
}

}  // namespace megalith
