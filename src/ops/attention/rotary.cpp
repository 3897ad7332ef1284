#include "ops/attention/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/dtype.h"
#include "kernels/rotary.h"

namespace megalith {
namespace {

double llama3_frequency(double frequency, const Llama3Scaling& scaling) {
  const double periods =
      static_cast<double>(scaling.original_positions) * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((periods - scaling.low_frequency_factor) /
                                     (scaling.high_frequency_factor - scaling.low_frequency_factor),
                                 0.0, 1.0);
  return std::lerp(frequency / *scaling.factor, frequency, kept);
}

/// The share of a pair's frequency that YaRN divides by its factor.
double yarn_ramp(const YarnScaling& yarn, double base, double pair, double pairs) {
  const auto pair_with = [&](double rotations) {
    const double period = static_cast<double>(yarn.original_positions) / rotations;
    return pairs * std::log(period / (2 * std::numbers::pi)) / std::log(base);
  };
  const double fast = pair_with(yarn.beta_fast);
  const double slow = pair_with(yarn.beta_slow);
  const double first = std::max(yarn.truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(yarn.truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  return std::clamp((pair - first) / (last == first ? 1e-3 : last - first), 0.0, 1.0);
}

double rotary_frequency(const RotarySettings& settings, int64_t pair, int64_t pairs,
                        int64_t positions) {
  const auto index = static_cast<double>(pair);
  const auto count = static_cast<double>(pairs);
  const double plain = std::pow(settings.base, -index / count);
  if (settings.linear_factor) return plain / *settings.linear_factor;
  if (settings.llama3.factor) return llama3_frequency(plain, settings.llama3);
  if (const YarnScaling& yarn = settings.yarn; yarn.factor)
    return std::lerp(plain, plain / *yarn.factor, yarn_ramp(yarn, settings.base, index, count));
  const LongRopeScaling& longrope = settings.longrope;
  if (!longrope.any()) return plain;
  const bool is_long = positions > longrope.original_positions;
  return plain / (is_long ? longrope.long_factors : longrope.short_factors).at(pair);
}

double rotary_amplitude(const RotarySettings& settings) {
  const YarnScaling& yarn = settings.yarn;
  if (!yarn.factor) return settings.longrope.any() ? settings.longrope.attention_factor : 1;
  return yarn.attention_factor.value_or(yarn.magnitude(yarn.mscale) /
                                        yarn.magnitude(yarn.mscale_all_dim));
}

float rounded_to(DType type, double value) {
  const auto number = static_cast<float>(value);
  return type == DType::kBF16 ? from_bf16(to_bf16(number)) : from_f16(to_f16(number));
}

double rotary_angle(RotaryAngles angles, double position, double frequency) {
  using enum RotaryAngles;
  if (angles == kExact) return position * frequency;
  if (angles == kCosine) return std::cos(position * frequency);
  const DType type = angles == kBF16 || angles == kRoundedBF16 ? DType::kBF16 : DType::kF16;
  if (angles == kBF16 || angles == kFP16) {
    return rounded_to(type, rounded_to(type, position) * rounded_to(type, frequency));
  }
  return rounded_to(type, position * static_cast<float>(frequency));
}

}  // namespace

double YarnScaling::magnitude(double weight) const {
  return 1 + 0.1 * weight * std::log(std::max(factor.value_or(1), 1.0));
}

int64_t RotarySettings::pairs(int64_t head_size) const {
  return static_cast<int64_t>(static_cast<double>(head_size) * fraction) / 2;
}

Tensor rotary_table(Device& device, const RotarySettings& settings, int64_t head_size,
                    int64_t positions) {
  const int64_t pairs = settings.pairs(head_size);
  if (pairs == 0) return {};
  Tensor table = device.empty(DType::kF32, {positions, 2 * pairs});
  if (device.as_dry() != nullptr) return table;  // The sines would take longer than a whole plan.
  std::vector<float> values(positions * 2 * pairs);
  const double amplitude = rotary_amplitude(settings);
  for (int64_t j = 0; j < pairs; ++j) {
    const double frequency = rotary_frequency(settings, j, pairs, positions);
    for (int64_t position = 0; position < positions; ++position) {
      const double angle = rotary_angle(settings.angles, static_cast<double>(position), frequency);
      values[position * 2 * pairs + j] = static_cast<float>(amplitude * std::cos(angle));
      values[position * 2 * pairs + pairs + j] = static_cast<float>(amplitude * std::sin(angle));
    }
  }
  device.upload(values.data(), table);
  return table;
}

Value rotary(Context& context, const Batch& batch, Value x, int64_t columns, int64_t head_size,
             const Tensor& table) {
  Device& device = context.device;
  const auto rotate = [=, &device, positions = batch.positions](Tensor all, bool inverse) {
    all = own(device, std::move(all));
    launch(device, ApplyRope{.x = all.column_range(0, columns),
                             .head_size = head_size,
                             .positions = positions,
                             .table = table,
                             .inverse = inverse});
    return all;
  };
  Value out{rotate(std::move(x.tensor), /*inverse=*/false)};
  context.tape.record(out, [&device, rotate, slot = x.slot](Tensor gradient) {
    slot->give(device, rotate(std::move(gradient), /*inverse=*/true));
  });
  return out;
}

}  // namespace megalith
