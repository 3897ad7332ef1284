// Our AdamW step on the host, for adam.py. Prints the seconds of each step.
// Usage: adam_bench ELEMENTS THREADS STEPS
#include <fmt/format.h>

#include <chrono>
#include <stdexcept>
#include <string>

#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"
#include "kernels/update.h"

namespace megalith {
namespace {

void time_steps(int64_t elements, int threads, int steps) {
  CpuDevice device(threads);
  const auto flat = [&](float stddev) {
    Tensor x = device.empty(DType::kF32, {1, elements});
    launch(device, FillNormal{.out = x, .stddev = stddev});
    return x;
  };
  const AdamUpdate update{
      .operands = {.scalars = device.empty(DType::kU8, {1, sizeof(UpdateScalars)}),
                   .squared_norm = device.empty(DType::kF64, {1, 1}),
                   .gradient = flat(1),
                   .master = flat(1),
                   .decayed = elements},
      .first_moment = flat(0),
      .second_moment = flat(0),
      .beta1 = 0.9,
      .beta2 = 0.999,
      .epsilon = 1e-8F};
  const UpdateScalars scalars{.learning_rate = 1e-3F, .weight_decay = 0.1F};
  const double squared_norm = 1;
  device.upload(&scalars, update.operands.scalars);
  device.upload(&squared_norm, update.operands.squared_norm);
  for (int step = 0; step < steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    launch(device, update);
    fmt::print("{}\n",
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
}

}  // namespace
}  // namespace megalith

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::invalid_argument("usage: adam_bench ELEMENTS THREADS STEPS");
    megalith::time_steps(std::stoll(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
