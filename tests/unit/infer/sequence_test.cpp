#include "infer/generate.h"

#include <gtest/gtest.h>

#include "device/cpu/cpu_device.h"
#include "support/models.h"

namespace megalith {
namespace {

TEST(Sequence, GivesTheLogitsOfAWholePassHoweverItGrows) {
  constexpr int64_t kLength = 150;
  std::vector<int32_t> ids(kLength);
  for (int32_t i = 0; i < kLength; ++i) ids[i] = i * i % 257;
  for (const char* positions : {"learned", "rotary"}) {
    CpuDevice device(1);
    World alone;
    Mesh mesh(alone, device, {});
    Engine model(device, mesh,
                 {.model = test_model({{"mlp_width", 31},
                                       {"max_positions", kLength},
                                       {"positions", positions},
                                       {"start_deviation", 0.3}}),
                  .seq_length = kLength},
                 Purpose::kInference);
    model.weights().initialise(1);
    Sequence growing(device, model, kLength);
    int64_t length = 0;
    for (const int64_t added : {5, 1, 1, 70, 1, 71, 1}) {
      const std::vector<float> logits = growing.extend(std::span(ids).subspan(length, added));
      length += added;
      const auto whole = Sequence(device, model, length).extend(std::span(ids).first(length));
      ASSERT_EQ(logits.size(), 257);
      for (size_t id = 0; id < logits.size(); ++id) ASSERT_NEAR(logits[id], whole[id], 1e-4);
    }
  }
}

}  // namespace
}  // namespace megalith
