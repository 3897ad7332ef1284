// Runs attention in oneDNN, as kernels/onednn_route.h decides.
#include "device/xpu/onednn.h"
#include "kernels/gpu/libraries.h"
#include "kernels/gpu/reduce.h"
#include "kernels/onednn_route.h"

namespace megalith::gpu {
namespace {

using enum OnednnAttention::Role;

/// A pass as equal calls, each for some heads of some sequences. A call's two dimensions of batches
/// are sequences and heads; or if heads share keys, those of one sequence and their query heads.
class OnednnPass {
 public:
  OnednnPass(XpuDevice& device, const AttentionBackward& pass, const OnednnRoute& route)
      : device_(device),
        pass_(pass),
        route_(route),
        queries_(pass.operands.query_segments.longest),
        keys_(pass.operands.key_segments.longest),
        head_size_(pass.operands.head_size),
        group_(pass.operands.heads() / pass.operands.key_value_heads()),
        heads_(route.key_value_heads * group_),
        scratch_(static_cast<std::byte*>(device.workspace(route.workspace_bytes)),
                 route.workspace_bytes) {
    call_.form.is_backward = static_cast<bool>(pass.out_gradient);
    const auto [outer, inner] = batches(heads_);
    place_in_workspace(kScale, {1, 1, 1, 1});
    place_in_workspace(kMask, {1, 1, queries_, keys_});
    place_in_workspace(kLse, {outer, inner, queries_, 1});
    if (!call_.form.is_backward) return;
    place_in_workspace(kOutDots, {outer, inner, queries_, 1});
    place_in_workspace(kKGradient, {outer, inner, keys_, head_size_});
    place_in_workspace(kVGradient, {outer, inner, keys_, head_size_});
  }

  /// Returns why it cannot, with nothing queued, or else an empty string.
  std::string run() {
    bool is_aligned = true;
    for_each_call([&](int64_t, int64_t) {
      is_aligned = is_aligned && std::ranges::all_of(call_.data, is_aligned_for_onednn);
    });
    if (!is_aligned) return "its operands are not aligned to 64 bytes";
    std::string refusal = device_.onednn().prepare(call_.form);
    if (!refusal.empty()) return refusal;
    write_mask_and_scale();
    for_each_call([&](int64_t sequence, int64_t key_head) {
      if (!call_.form.is_backward) {
        device_.onednn().run(call_, scratch_);
        return exchange_lse(sequence, key_head);
      }
      with_type(pass_.operands.q.type(), [&]<class T>(T) {
        exchange_lse(sequence, key_head);
        write_out_dots<T>(sequence, key_head);
        device_.onednn().run(call_, scratch_);
        sum_over_group<T>(kKGradient, pass_.k_gradient, sequence, key_head);
        sum_over_group<T>(kVGradient, pass_.v_gradient, sequence, key_head);
      });
    });
    return {};
  }

 private:
  std::pair<int64_t, int64_t> batches(int64_t heads) const {
    if (group_ == 1) return {route_.sequences, heads};
    return {route_.key_value_heads, heads / route_.key_value_heads};
  }

  /// As dense fp32.
  void place_in_workspace(int role, std::array<int64_t, 4> sizes) {
    const int64_t matrix = sizes[2] * sizes[3];
    call_.form.layouts[role] = {DType::kF32, sizes, {sizes[1] * matrix, matrix, sizes[3], 1}};
    call_.data[role] = scratch_.data();
    const int64_t bytes = sizes[0] * sizes[1] * matrix * size_of(DType::kF32);
    scratch_ = scratch_.subspan(round_up(bytes, Arena::kAlignment));
  }

  /// Points the call's operands at each part in turn, and calls `body(sequence, key_head)`.
  template <class Body>
  void for_each_call(const Body& body) {
    const AttentionOperands& all = pass_.operands;
    for (int64_t sequence = 0; sequence < all.query_segments.count();
         sequence += route_.sequences) {
      for (int64_t head = 0; head < all.key_value_heads(); head += route_.key_value_heads) {
        const auto point = [&](int role, const Tensor& x, int64_t length, int64_t sharing) {
          if (!x) return;
          const auto [outer, inner] = batches(route_.key_value_heads * sharing);
          const int64_t step = group_ == 1 ? length * x.stride() : inner * head_size_;
          call_.form.layouts[role] = {
              x.type(), {outer, inner, length, head_size_}, {step, head_size_, x.stride(), 1}};
          call_.data[role] = x.data(sequence * length, head * sharing * head_size_);
        };
        point(kQ, all.q, queries_, group_);
        point(kK, all.k, keys_, 1);
        point(kV, all.v, keys_, 1);
        point(kOut, all.out, queries_, group_);
        point(kOutGradient, pass_.out_gradient, queries_, group_);
        point(kQGradient, pass_.q_gradient, queries_, group_);
        body(sequence, head);
      }
    }
  }

  void write_mask_and_scale() {
    const Matrix<float> mask = {static_cast<float*>(call_.data[kMask]), queries_, keys_, keys_};
    auto* scale = static_cast<float*>(call_.data[kScale]);
    const float factor = pass_.operands.scale;
    const AttentionMask rule = pass_.operands.mask;
    for_each_group(device_, {queries_, keys_}, [=] __device__(int64_t query, int64_t first) {
      Group terms;
      for (int i = 0; i < kGroup; ++i) {
        const int64_t age = query + mask.columns - mask.rows - (first + i);
        const bool is_hidden =
            (rule.is_causal && age < 0) || (rule.window > 0 && age >= rule.window);
        terms[i] = is_hidden ? -INFINITY : 0;
      }
      mask.store(query, first, terms);
      if (query == 0 && first == 0) *scale = factor;
    });
  }

  /// Copies between our [tokens, heads] and oneDNN's [sequences, heads, queries].
  void exchange_lse(int64_t sequence, int64_t key_head) {
    const auto ours = matrix<float>(pass_.operands.lse)
                          .row_range(sequence * queries_, route_.sequences * queries_)
                          .column_range(key_head * group_, heads_);
    auto* theirs = static_cast<float*>(call_.data[kLse]);
    const int64_t length = queries_;
    const bool to_onednn = call_.form.is_backward;
    for_each_thread(device_, ours.rows * ours.columns, [=] __device__(int64_t i) {
      const int64_t token = i / length / ours.columns * length + i % length;
      float& own = ours.at(token, i / length % ours.columns);
      if (to_onednn) {
        theirs[i] = own;
      } else {
        own = theirs[i];
      }
    });
  }

  /// As [sequences, heads, queries].
  template <class T>
  void write_out_dots(int64_t sequence, int64_t key_head) {
    const auto out = matrix<T>(pass_.operands.out);
    const auto gradient = matrix<T>(pass_.out_gradient);
    auto* dots = static_cast<float*>(call_.data[kOutDots]);
    const int64_t length = queries_;
    const int64_t heads = heads_;
    const int64_t first_head = key_head * group_;
    const int64_t width = head_size_;
    for_each_thread(device_, route_.sequences * heads * length, [=] __device__(int64_t i) {
      const int64_t token = (sequence + i / length / heads) * length + i % length;
      const int64_t first = (first_head + i / length % heads) * width;
      const Matrix<T> a = out.column_range(first, width);
      const Matrix<T> b = gradient.column_range(first, width);
      dots[i] = dot_of_rows(a, b, token);
    });
  }

  /// oneDNN gives the gradient of a key or a value once for each query head that uses it.
  template <class T>
  void sum_over_group(int role, const Tensor& gradient, int64_t sequence, int64_t key_head) {
    const int64_t length = keys_;
    const int64_t group = group_;
    const int64_t heads = route_.key_value_heads;
    const int64_t rows = route_.sequences * heads * length;
    const Matrix<float> terms = {static_cast<float*>(call_.data[role]), rows * group, head_size_,
                                 head_size_};
    const auto out = matrix<T>(gradient);
    for_each_group(device_, {rows, head_size_}, [=] __device__(int64_t row, int64_t column) {
      const int64_t batch = row / length;
      Group total = {};
      for (int64_t i = 0; i < group; ++i)
        total = total + terms.load((batch * group + i) * length + row % length, column);
      out.column_range((key_head + batch % heads) * terms.columns, terms.columns)
          .store((sequence + batch / heads) * length + row % length, column, total);
    });
  }

  XpuDevice& device_;
  const AttentionBackward& pass_;
  const OnednnRoute& route_;
  int64_t queries_;  // These two are of one sequence.
  int64_t keys_;
  int64_t head_size_;
  int64_t group_;  // The query heads of a key/value head.
  int64_t heads_;  // The query heads of a call.
  std::span<std::byte> scratch_;
  OnednnAttention call_;
};

}  // namespace

std::string try_library_attention(GpuDevice& any_gpu, const AttentionBackward& pass) {
  XpuDevice& device = as_xpu(any_gpu);
  if (!device.uses_onednn_attention()) return "oneDNN is turned off";
  const OnednnRoute route = route_to_onednn(device.hardware(), problem_of(pass.operands));
  return route.fallback.empty() ? OnednnPass(device, pass, route).run() : route.fallback;
}

}  // namespace megalith::gpu
