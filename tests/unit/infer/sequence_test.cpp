#include "infer/decoder.h"

#include <gtest/gtest.h>

#include "device/cpu/cpu_device.h"
#include "support/models.h"

namespace megalith {
namespace {

TEST(Sequence, GivesTheLogitsOfAWholePassHoweverItGrowsInABatch) {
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
    const auto last_row = [&](const std::vector<const Sequence*>& batch) {
      std::vector<float> row(257);
      const Tensor logits = next_logits(device, model, batch);
      EXPECT_EQ(logits.shape(), (Shape{std::ssize(batch), 257}));
      device.download(logits.row_range(logits.rows() - 1, 1), row.data());
      return row;
    };
    Sequence growing{std::make_shared<KvCache>(kLength)};
    Sequence neighbour{std::make_shared<KvCache>(kLength)};
    int64_t length = 0;
    for (const int64_t added : {5, 1, 1, 70, 1, 71, 1}) {
      length += added;
      growing.ids.assign(ids.begin(), ids.begin() + length);
      neighbour.ids.insert(neighbour.ids.end(), {7, 8});
      const std::vector<float> logits = last_row({&neighbour, &growing});
      const Sequence at_once{std::make_shared<KvCache>(length), growing.ids};
      const std::vector<float> whole = last_row({&at_once});
      for (size_t id = 0; id < logits.size(); ++id) ASSERT_NEAR(logits[id], whole[id], 1e-4);
    }
  }
}

}  // namespace
}  // namespace megalith
