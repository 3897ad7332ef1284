#include "models/differences.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "models/registry.h"

namespace megalith {
namespace {

/// Takes over the fields in which `theirs` may differ without changing the result, because an
/// export writes zeros for the parameters that we lack, and converts the norms' weights.
void adopt_equivalent_fields(ModelConfig& ours, const ModelConfig& theirs) {
  nn::AttentionSettings& attention = ours.attention;
  if (theirs.has_biases) ours.has_biases = true;
  if (theirs.attention.has_qkv_biases) attention.has_qkv_biases = true;
  if (ours.positions == nn::Positions::kNone && theirs.positions == nn::Positions::kLearned)
    ours.positions = theirs.positions;
  ours.norm.is_zero_centered = theirs.norm.is_zero_centered;
  ours.mtp = theirs.mtp;
  if (attention.scale() == theirs.attention.scale())
    attention.softmax_scale = theirs.attention.softmax_scale;
  const auto window_base = [](const nn::AttentionSettings& of) {
    return of.window_rotary_base.value_or(of.rotary.base);
  };
  if (!attention.rotary.is_scaled() && window_base(attention) == window_base(theirs.attention))
    attention.window_rotary_base = theirs.attention.window_rotary_base;
}

/// The experts' width has two spellings, and the dense MLP's may be unused.
void spell_widths_alike(ModelConfig& ours, const ModelConfig& theirs) {
  nn::MoeSettings& experts = ours.experts;
  if (!experts.any()) return;
  experts.width = experts.width_beside(ours.mlp);
  if (experts.sparse_counts() == experts.counts) ours.mlp.width = theirs.mlp.width;
  if (theirs.experts.width == 0 && experts.width == theirs.mlp.width) experts.width = 0;
}

/// A field's value as it would be typed after `flag`.
std::string flag_text(const FieldFlag& flag, const Json& value) {
  for (const auto& [word, stored] : flag.choices) {
    if (to_json(stored) == value) return word;
  }
  return fmt::format("{:.40}", to_json_line(value));
}

/// Continues "it would be a llama, which".
std::string describe_difference(const Field& field, const Json& theirs) {
  const Json ours = field.get();
  for (const FieldFlag& flag : field.flags) {
    if (flag.is_toggle() && to_json(flag.stores) == theirs) return "needs " + flag.name;
  }
  for (const FieldFlag& flag : field.flags) {
    const bool is_absent = theirs.is_null() || (field.may_be_zero && theirs == 0);
    if (flag.is_toggle() ? to_json(flag.stores) == ours : is_absent) return "has no " + flag.name;
    if (flag.is_toggle()) continue;
    return fmt::format(
        "needs {} {}, not {}{}", flag.name, flag_text(flag, theirs), flag_text(flag, ours),
        field.change == Change::kWithNote ? " (train on, or convert again, with that)" : "");
  }
  return fmt::format("needs {} {}, not {}{}", field.key, flag_text({}, theirs), flag_text({}, ours),
                     field.other_flag.empty() ? "" : " (see " + field.other_flag + ")");
}

}  // namespace

std::vector<std::string> differences(const ModelConfig& model, const ModelConfig& theirs) {
  const std::unique_ptr<ModelConfig> ours = clone(model);
  adopt_equivalent_fields(*ours, theirs);
  spell_widths_alike(*ours, theirs);
  FieldTable their_fields = theirs.const_fields();
  std::vector<std::string> found;
  for (const Field& field : ours->fields()) {
    const Field& other = their_fields.at(field.key);
    if (field.change == Change::kFreely || !field.applies() || !other.applies()) continue;
    if (field.get() != other.get()) found.push_back(describe_difference(field, other.get()));
  }
  return found;
}

}  // namespace megalith
