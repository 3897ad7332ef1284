// Trains until the validation loss stops falling, and generates text with the best checkpoint.
// Usage: early_stopping PROMPT FLAGS_OF_TRAIN...
#include <megalith/megalith.h>

#include <cmath>
#include <iostream>
#include <stdexcept>

namespace {

constexpr int kEvalInterval = 5;

/// Returns the best checkpoint's folder.
std::string train(const megalith::Flags& flags) {
  megalith::Training training(flags);
  double best_loss = training.evaluate().at("lm_loss");
  std::string best = training.save();
  while (const auto metrics = training.step()) {
    const double iteration = metrics->at("iteration");
    if (std::fmod(iteration, kEvalInterval) != 0) continue;
    const double loss = training.evaluate().at("lm_loss");
    std::cout << "after " << iteration << ": training " << metrics->at("lm_loss") << ", validation "
              << loss << '\n';
    if (!(loss < best_loss)) break;
    best_loss = loss;
    best = training.save();
  }
  std::cout << (training.finish() ? "finished" : "stopped early") << "; the best is " << best
            << '\n';
  return best;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: early_stopping PROMPT FLAGS_OF_TRAIN...");
  const std::string best = train({argv + 2, argv + argc});
  std::cout << megalith::generate({"--load", best, "--prompt", argv[1], "--temperature", "0"})
            << '\n';
} catch (const std::invalid_argument& error) {
  std::cerr << error.what() << '\n';
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
