#include "config/flags/fp8.h"

#include "base/error.h"
#include "base/integers.h"
#include "kernels/fp8.h"

namespace megalith {

void add_fp8_flags(Options& options, bool& fp8) {
  options.toggle("--fp8", fp8,
                 "With --bf16, trains the blocks' linear layers in FP8: E4M3, and E5M2 for "
                 "gradients. A GPU must be Ada, Hopper or later.");
  options.alias("--fp8-hybrid", "--fp8");
  for (const char* name :
       {"--fp8-margin", "--fp8-interval", "--fp8-amax-history-len", "--fp8-amax-compute-algo"}) {
    options.no_effect(name, Arity::kOne, "each scale comes from its tensor's present values.");
  }
  for (const char* name : {"--fp8-e4m3", "--no-fp8-wgrad"})
    options.refused(name, "use --fp8, whose gradients are always E5M2");
}

int64_t fp8_mlp_multiple(int64_t tensor_ranks) { return kFp8Multiple * tensor_ranks; }

void check_fp8(const EngineSettings& settings) {
  if (!settings.fp8) return;
  if (settings.precision != DType::kBF16)
    refuse("--fp8 needs --bf16, and this run is in {}", name_of(settings.precision));
  const auto require = [](const char* name, int64_t width, int64_t multiple) {
    if (width % multiple == 0) return;
    refuse("--fp8 needs {} to be a multiple of {}, and it is {}; try {}", name, multiple, width,
           round_up(width, multiple));
  };
  const ModelConfig& model = *settings.model;
  require("--hidden-size", model.hidden, kFp8Multiple);
  if (const nn::LatentSettings& latent = model.attention.latent; latent.is_used) {
    require("--q-lora-rank", latent.query_rank.value_or(0), kFp8Multiple);
    require("--kv-lora-rank", latent.key_value_rank, kFp8Multiple);
    require("--qk-head-dim", latent.plain_size, kFp8Multiple);
    require("--qk-pos-emb-head-dim", latent.rotary_size, kFp8Multiple);
    require("--v-head-dim", latent.value_size, kFp8Multiple);
  }
  require("the size of a head (--kv-channels)", model.attention.heads.size, kFp8Multiple);
  if (model.delta_net.is_enabled) {
    require("--linear-key-head-dim", model.delta_net.heads.key_size, kFp8Multiple);
    require("--linear-value-head-dim", model.delta_net.heads.value_size, kFp8Multiple);
  }
  for (const auto& [flag, width] : model.mlp_widths())
    require(flag, width, fp8_mlp_multiple(settings.layout.mesh.tensor));
}

void check_fp8_for(DeviceKind kind) {
  if (kind == DeviceKind::kXpu)
    refuse(
        "--fp8 does not work with --device xpu, as Intel Max GPUs have no FP8; use --bf16 alone");
}

void check_fp8_on(const Device& device) {
  check_fp8_for(device.kind());
  if (device.kind() == DeviceKind::kCpu) {
    note("--fp8: the CPU rounds as a GPU would, and is slower than without it");
  } else if (!device.has_fp8()) {
    refuse("--fp8 needs a GPU of compute capability 8.9 (Ada, Hopper) or later, unlike {}",
           device.description());
  }
}

}  // namespace megalith
