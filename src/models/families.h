// The models. Each family's file opens with the names of its parameters.
#pragma once

#include "models/parts.h"

namespace megalith {

void build_gpt(const Parts& parts);
void build_bert(const Parts& parts);
void build_encoder_decoder(const Parts& parts);

inline Model make_model(Device& device, const ModelSettings& settings, const ModelSetup& setup) {
  Model model;
  const auto build_one_stack = settings.family == Family::kBert ? build_bert : build_gpt;
  (settings.has_two_stacks() ? build_encoder_decoder
                             : build_one_stack)({device, settings, setup, model});
  return model;
}

}  // namespace megalith
