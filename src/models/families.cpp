#include "models/families.h"

namespace megalith {
namespace {

auto builder_of(const ModelSettings& settings) {
  if (settings.has_two_stacks()) return build_encoder_decoder;
  return settings.family == Family::kBert ? build_bert : build_gpt;
}

}  // namespace

Model make_model(Device& device, const ModelSettings& settings, const ModelSetup& setup) {
  Model model;
  builder_of(settings)({device, settings, setup, model});
  return model;
}

}  // namespace megalith
