#include "cli/doctor/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/hash.h"
#include "base/integers.h"
#include "device/cpu/cpu_device.h"
#include "kernels/attention.h"
#include "kernels/copy.h"
#include "kernels/fp8.h"
#include "kernels/gemm.h"
#include "ops/batch.h"

namespace megalith {
namespace {

// Correct kernels differ by a few bf16 roundings, each of up to 2^-8. FP8 adds the low-precision
// accumulation of its tensor cores, and elements that the two devices round differently.
constexpr double kAttentionTolerance = 3e-2;
constexpr double kGemmTolerance = 1e-2;
constexpr double kFp8GemmTolerance = 3e-2;
constexpr double kExpertsTolerance = 2e-2;

/// The sequence length of all cases but the long one, unless `seq_length` is shorter.
constexpr int64_t kDefaultTokens = 1024;

struct HostMatrix {
  int64_t columns = 0;
  std::vector<float> values;

  bool operator==(const HostMatrix&) const = default;
};

using HostMatrices = std::vector<HostMatrix>;

HostMatrix download_matrix(Device& device, const Tensor& tensor) {
  const Tensor floats = device.empty(DType::kF32, tensor.shape());
  launch(device, Copy{.from = tensor, .to = {floats}});
  HostMatrix matrix = {tensor.columns(), std::vector<float>(tensor.size())};
  device.download(floats, matrix.values.data());
  return matrix;
}

/// The same values for the same name on every device.
Tensor random_tensor(Device& device, std::string_view name, Shape shape,
                     DType type = DType::kBF16) {
  const Tensor tensor = device.empty(type, shape);
  launch(device,
         FillNormal{.out = tensor, .stream = random_stream(1, name), .row_step = shape.columns});
  return tensor;
}

/// Filled with NaN, which reveals any element that a kernel does not write.
Tensor unwritten_tensor(Device& device, Shape shape, DType type = DType::kBF16) {
  const Tensor tensor = device.empty(type, shape);
  launch(device, Fill{tensor, std::numeric_limits<float>::quiet_NaN()});
  return tensor;
}

double dot_product(const HostMatrix& a, const HostMatrix& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

double finite_or_infinite(double difference) {
  return std::isnan(difference) ? std::numeric_limits<double>::infinity() : difference;
}

/// The largest error of any row, relative to the larger of that row's norm and the RMS row norm. An
/// error over the whole matrix would hide a few wrong rows, such as those at a document boundary.
double largest_row_error(const HostMatrices& found, const HostMatrices& expected) {
  double largest = 0;
  for (size_t matrix = 0; matrix < found.size(); ++matrix) {
    const auto& [columns, values] = expected[matrix];
    const int64_t rows = std::ssize(values) / columns;
    const double usual = dot_product(expected[matrix], expected[matrix]) / rows;
    for (int64_t row = 0; row < rows; ++row) {
      double error = 0;
      double norm = 0;
      for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
        const double gap = found[matrix].values[i] - values[i];
        error += gap * gap;
        norm += values[i] * values[i];
      }
      largest = std::max(largest, finite_or_infinite(std::sqrt(error / std::max(norm, usual))));
    }
  }
  return largest;
}

struct AttentionCase {
  std::string name;
  std::vector<int64_t> lengths;
  int64_t heads = 2;
  int64_t key_value_heads = 2;
  int64_t head_size = 64;
  AttentionMask mask;
  DType type = DType::kBF16;
  bool checks_dropout = false;
  bool has_alibi = false;
  bool finds_largest_scores = false;
};

std::vector<AttentionCase> attention_cases(DeviceKind gpu, int64_t seq_length) {
  const int64_t usual = std::min(seq_length, kDefaultTokens);
  const std::vector<int64_t> uneven = {usual / 3, 1, usual, 17};
  // At the default length, this gives more scores than fit in cuDNN's workspace at once.
  const int64_t groups = std::min<int64_t>(divide_up(seq_length, 2048), 8);
  // Like a packed Llama micro-batch, these need several cuDNN calls of different lengths.
  std::vector<int64_t> documents = {2 * usual};
  for (int64_t i = 1; i < 13; ++i) documents.push_back(1 + i * i * 37 % usual);
  std::vector<AttentionCase> cases = {
      {.name = "causal", .lengths = {usual, usual}, .checks_dropout = true},
      {.name = "causal in fp16", .lengths = {usual}, .type = DType::kF16},
      {.name = "packed documents", .lengths = uneven, .checks_dropout = true},
      {.name = "grouped heads", .lengths = {usual}, .key_value_heads = 1, .head_size = 128},
      {.name = "packed documents with grouped heads",
       .lengths = documents,
       .heads = 4 * groups,
       .key_value_heads = groups,
       .head_size = seq_length < kDefaultTokens ? 16 : 128,
       .checks_dropout = true},
      {.name = "sliding window", .lengths = {usual}, .mask = {.window = usual / 5}},
      {.name = "bidirectional", .lengths = uneven, .mask = {.is_causal = false}},
      {.name = "ALiBi", .lengths = {usual}, .heads = 3, .key_value_heads = 3, .has_alibi = true},
      {.name = "largest logits", .lengths = {usual, usual}, .finds_largest_scores = true},
      {.name = fmt::format("{} tokens", seq_length),
       .lengths = {seq_length},
       .heads = 4 * groups,
       .key_value_heads = groups}};
  if (gpu != DeviceKind::kXpu) return cases;
  // oneDNN also takes fp32, and on most CPUs nothing else.
  for (const int64_t key_value_heads : {2, 1}) {
    cases.push_back({.name = key_value_heads == 2 ? "causal in fp32" : "grouped heads in fp32",
                     .lengths = {usual, usual},
                     .key_value_heads = key_value_heads,
                     .type = DType::kF32});
  }
  return cases;
}

Batch batch_of(Device& device, const std::vector<int64_t>& lengths) {
  HostBatch host;
  for (const int64_t length : lengths)
    host.add_segment(std::vector<int64_t>(length), host.samples++);
  World alone;
  Mesh mesh(alone, device, {});
  Batch batch = upload(device, mesh, false, host);
  batch.host = nullptr;
  return batch;
}

/// Both passes of one case on one device, over a fused projection as in a model.
class AttentionTrial {
 public:
  AttentionTrial(Device& device, const AttentionCase& form, float dropout = 0) : device_(device) {
    const Batch batch = batch_of(device, form.lengths);
    const int64_t tokens = batch.real_tokens;
    const int64_t queries = form.heads * form.head_size;
    const int64_t keys = form.key_value_heads * form.head_size;
    const Tensor fused = random_tensor(device, "qkv", {tokens, queries + 2 * keys}, form.type);
    const Tensor gradients = unwritten_tensor(device, fused.shape(), form.type);
    const DropoutMask mask{dropout, random_stream(1, "dropout"), batch.origins};
    // The largest scores start at random values, which the forward pass raises.
    const AttentionOperands operands{
        .q = fused.column_range(0, queries),
        .k = fused.column_range(queries, keys),
        .v = fused.column_range(queries + keys, keys),
        .head_size = form.head_size,
        .mask = form.mask,
        .scale = 1 / std::sqrt(static_cast<float>(form.head_size)),
        .query_segments = batch.segments,
        .key_segments = batch.segments,
        .dropout = mask,
        .out = unwritten_tensor(device, {tokens, queries}, form.type),
        .lse = unwritten_tensor(device, {tokens, form.heads}, DType::kF32),
        .alibi = {form.has_alibi ? form.heads : 0},
        .largest_scores = form.finds_largest_scores
                              ? random_tensor(device, "largest", {tokens, form.heads}, DType::kF32)
                              : Tensor()};
    pass_ = {.operands = operands,
             .out_gradient = random_tensor(device, "gradient", {tokens, queries}, form.type),
             .q_gradient = gradients.column_range(0, queries),
             .k_gradient = gradients.column_range(queries, keys),
             .v_gradient = gradients.column_range(queries + keys, keys)};
  }

  /// The output, the softmax's denominators, and its largest scores if the case has them.
  HostMatrices forward() {
    launch(device_, Attention{pass_.operands});
    HostMatrix sums = download_matrix(device_, pass_.operands.lse);
    for (float& sum : sums.values) sum = std::exp(sum);
    HostMatrices results = {download_matrix(device_, pass_.operands.out), std::move(sums)};
    if (const Tensor& largest = pass_.operands.largest_scores)
      results.push_back(download_matrix(device_, largest));
    return results;
  }

  /// Copies another trial's forward results, so that the backward pass is tested in isolation.
  void copy_forward(const AttentionTrial& other) {
    for (const auto result : {&AttentionOperands::out, &AttentionOperands::lse}) {
      const Tensor& from = other.pass_.operands.*result;
      std::vector<std::byte> bytes(from.bytes());
      other.device_.download(from, bytes.data());
      device_.upload(bytes.data(), pass_.operands.*result);
    }
  }

  /// The gradients of q, k and v.
  HostMatrices backward() {
    launch(device_, pass_);
    return {download_matrix(device_, pass_.q_gradient), download_matrix(device_, pass_.k_gradient),
            download_matrix(device_, pass_.v_gradient)};
  }

  /// The output is linear in v. So with the output as its own gradient, out · out = v · gradient
  /// of v, but only if both passes draw the same mask. Returns the relative difference.
  double dropout_mismatch(const HostMatrix& out) {
    pass_.out_gradient = pass_.operands.out;
    const double through_v = dot_product(backward()[2], download_matrix(device_, pass_.operands.v));
    return finite_or_infinite(std::abs(through_v / dot_product(out, out) - 1));
  }

  /// With v all ones, an output is the sum of the probabilities that survive, whose mean is 1.
  /// Returns the part of the mean's error that chance does not explain; 1 if nothing is dropped.
  double dropout_bias() {
    const Tensor ones = device_.empty_like(pass_.operands.v);
    launch(device_, Fill{ones, 1});
    launch(device_, Copy{.from = ones, .to = {pass_.operands.v}});
    const HostMatrix out = forward()[0];
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < out.values.size(); i += pass_.operands.head_size) {
      sum += out.values[i] - 1;
      squares += (out.values[i] - 1) * (out.values[i] - 1);
    }
    const int64_t count = pass_.operands.lse.size();
    if (!(squares / count > 1e-4)) return 1;
    return std::max(0.0, std::abs(sum) - 5 * std::sqrt(squares)) / count;
  }

 private:
  Device& device_;
  AttentionBackward pass_;
};

/// Our own kernel is deterministic, so bitwise equal results mean that the library declined.
FastPathResult attention_result(const Device& gpu, const std::string& name,
                                const HostMatrices& found, const HostMatrices& expected) {
  return {"attention, " + name, std::string(attention_library(gpu.kind())),
          largest_row_error(found, expected), kAttentionTolerance, found != expected};
}

/// cuDNN generates its own dropout masks, which the reference kernel cannot reproduce.
FastPathResult check_dropout(Device& fast, Device& plain, const AttentionCase& form) {
  constexpr float kProbability = 0.25;
  AttentionTrial trial(fast, form, kProbability);
  const HostMatrices found = trial.forward();
  const double mismatch = trial.dropout_mismatch(found[0]);
  return {fmt::format("attention, {}, dropout", form.name),
          std::string(attention_library(fast.kind())), std::max(mismatch, trial.dropout_bias()),
          kAttentionTolerance, found != AttentionTrial(plain, form, kProbability).forward()};
}

/// The three GEMMs of a linear layer: its output with the bias and a residual, the gradient of its
/// input, and that of its weight, added to a running sum in fp32.
HostMatrices linear_layer_gemms(Device& device, int64_t tokens, bool in_fp8) {
  const int64_t inputs = round_up(tokens / 2, kFp8Multiple);
  const int64_t outputs = 3 * inputs;
  const Tensor x = random_tensor(device, "x", {tokens, inputs});
  const Tensor weight = random_tensor(device, "weight", {outputs, inputs});
  const Tensor gradient = random_tensor(device, "gradient", {tokens, outputs});
  const Tensor bias = random_tensor(device, "bias", {1, outputs});
  const Tensor residual = random_tensor(device, "residual", gradient.shape());
  const Destination y{unwritten_tensor(device, gradient.shape())};
  const Destination x_gradient{unwritten_tensor(device, x.shape())};
  const Destination sum{random_tensor(device, "sum", weight.shape(), DType::kF32), Write::kAdd};
  Gemm gemms[] = {
      {.a = x, .b = weight, .transpose_b = true, .c = y, .bias = bias, .residual = residual},
      {.a = gradient, .b = weight, .c = x_gradient},
      {.a = gradient, .transpose_a = true, .b = x, .c = sum}};
  const auto to_fp8 = [&](const Tensor& from) {
    const DType type = from.data() == gradient.data() ? DType::kE5M2 : DType::kE4M3;
    const Fp8Matrix out = Fp8Matrix::empty(device, type, from.shape(), Fp8Matrix::kBoth);
    launch(device, ToFp8{from, out});
    return out;
  };
  HostMatrices results;
  for (Gemm& gemm : gemms) {
    if (in_fp8) {
      const Fp8Matrix a = to_fp8(gemm.a);
      const Fp8Matrix b = to_fp8(gemm.b);
      gemm.a = std::exchange(gemm.transpose_a, false) ? a.transposed : a.values;
      gemm.b = std::exchange(gemm.transpose_b, true) ? b.values : b.transposed;
      launch(device, Fp8Gemm{gemm, a.scale, b.scale});
    } else {
      launch(device, gemm);
    }
    results.push_back(download_matrix(device, gemm.c.tensor));
  }
  return results;
}

}  // namespace

void check_fast_paths(DeviceSettings settings, int64_t seq_length,
                      const std::function<void(const FastPathResult&)>& report) {
  settings.portable_dropout = false;
  const std::unique_ptr<Device> fast = open_device(settings).device;
  settings.uses_attention_library = false;
  const std::unique_ptr<Device> plain = open_device(settings).device;
  for (const AttentionCase& form : attention_cases(fast->kind(), seq_length)) {
    AttentionTrial trial(*fast, form);
    AttentionTrial reference(*plain, form);
    report(attention_result(*fast, form.name + ", forward", trial.forward(), reference.forward()));
    trial.copy_forward(reference);
    report(
        attention_result(*fast, form.name + ", backward", trial.backward(), reference.backward()));
    if (form.checks_dropout) report(check_dropout(*fast, *plain, form));
  }

  CpuDevice cpu(1);
  const auto gemm_error = [&](bool in_fp8) {
    const int64_t tokens = std::min(seq_length, kDefaultTokens);
    return largest_row_error(linear_layer_gemms(*fast, tokens, in_fp8),
                             linear_layer_gemms(cpu, tokens, in_fp8));
  };
  const char* library = fast->kind() == DeviceKind::kXpu ? "oneMKL or oneDNN" : "cuBLASLt";
  report({"GEMMs in bf16", library, gemm_error(/*in_fp8=*/false), kGemmTolerance});
  const bool has_fp8 = fast->has_fp8();
  report({"GEMMs in FP8", library, has_fp8 ? gemm_error(/*in_fp8=*/true) : 0, kFp8GemmTolerance,
          has_fp8});
  report({"experts", "the grouped GEMM", difference(run_expert_trial(*fast), run_expert_trial(cpu)),
          kExpertsTolerance});
}

}  // namespace megalith
