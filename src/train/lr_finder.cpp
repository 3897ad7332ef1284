#include "train/lr_finder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/output.h"

namespace megalith {
namespace {

constexpr double kLossSmoothing = 0.98;
constexpr double kDivergedLoss = 4;  // Times the lowest loss.
constexpr double kSuggestedFraction = 0.1;

constexpr std::string_view kLrTableHeader = "learning_rate,loss\n";
constexpr std::string_view kLrPlotHeader =
    R"(<svg xmlns="http://www.w3.org/2000/svg" id="lr-finder" viewBox="0 0 700 420" )"
    R"(font-family="sans-serif" font-size="13" text-anchor="middle">)";

}  // namespace

LrFinder::LrFinder(World& world, const Job& job)
    : world_(world),
      schedule_start_(job.start.progress.schedule.iterations),
      last_iteration_(job.loop.iterations) {
  const auto claim = [&](const char* name, std::string_view header) {
    const auto matches = [&](std::string_view text) { return text.starts_with(header); };
    return claim_output({"--lr-finder", job.lr_finder_folder / name, job.monitor.overwrites},
                        FileKind{"an earlier result", matches});
  };
  world.together([&] {
    if (!world.is_first()) return;
    // Python ends the lines of ALCF's table with a carriage return.
    table_ = claim("lr_finder_data.csv", kLrTableHeader.substr(0, kLrTableHeader.size() - 1));
    plot_ = claim("lr_vs_loss.svg", kLrPlotHeader);
    make_folder(job.lr_finder_folder);
  });
}

int64_t LrFinder::add(const IterationRecord& record, const Progress& progress) {
  // The overflows that bring fp16's loss scale down from its start are not part of the sweep.
  if (progress.schedule.iterations == schedule_start_) ++last_iteration_;
  if (record.skipped) return progress.skips == 0 ? last_iteration_ : progress.iteration;
  moving_average_ = kLossSmoothing * moving_average_ + (1 - kLossSmoothing) * record.losses.lm();
  const double loss = moving_average_ / (1 - std::pow(kLossSmoothing, points_.size() + 1));
  if (!points_.empty() && loss > kDivergedLoss * lowest().loss) return progress.iteration;
  points_.push_back({record.learning_rate, loss});
  return last_iteration_;
}

const LrFinder::Point& LrFinder::lowest() const {
  return *std::ranges::min_element(points_, {}, &Point::loss);
}

void LrFinder::finish() const {
  if (points_.empty()) return note("warning: the learning rate finder made no update");
  world_.together([&] {
    if (!world_.is_first()) return;
    std::string table(kLrTableHeader);
    for (const auto& [rate, loss] : points_) table += fmt::format("{},{}\n", rate, loss);
    write_file(table_, table);
    write_file(plot_, plot());
  });
  fmt::print(
      "the smoothed loss is lowest at a learning rate of {:.2e}; try --lr {:.1e}, and see {}\n",
      lowest().learning_rate, kSuggestedFraction * lowest().learning_rate, plot_.string());
  if (&lowest() == &points_.back())
    note("warning: the loss was still falling when the sweep ended");
}

/// The loss axis ends a little above the first loss, so that divergence does not flatten the rest.
std::string LrFinder::plot() const {
  constexpr int kLeft = 70;
  constexpr int kRight = 670;
  constexpr int kTop = 30;
  constexpr int kBottom = 370;
  const double decades = std::log10(LrSweep::kLastLr / LrSweep::kFirstLr);
  const double range = std::max(points_.front().loss - lowest().loss, 0.01);
  const double low = lowest().loss - 0.1 * range;
  const double high = lowest().loss + 1.5 * range;
  const auto x_of = [&](double rate) {
    return kLeft + (kRight - kLeft) * std::max(std::log10(rate / LrSweep::kFirstLr), 0.0) / decades;
  };
  const auto y_of = [&](double loss) {
    return kBottom - (kBottom - kTop) * (std::min(loss, high) - low) / (high - low);
  };
  std::string svg =
      fmt::format(R"({}<rect width="700" height="420" fill="white"/>)", kLrPlotHeader);
  const auto draw = [&](const std::string& path, const char* colour) {
    svg +=
        fmt::format(R"(<path d="M{}" fill="none" stroke="{}" stroke-width="1.5"/>)", path, colour);
  };
  const auto label = [&](double x, double y, const std::string& text) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{:.1f}">{}</text>)", x, y, text);
  };
  const auto mark = [&](double rate, const char* colour, double y, const std::string& text) {
    draw(fmt::format("{:.1f},{}V{}", x_of(rate), kTop, kBottom), colour);
    label(x_of(rate), y, text);
  };
  for (int i = 0; i <= std::lround(decades); ++i) {
    const double rate = LrSweep::kFirstLr * std::pow(10, i);
    mark(rate, "#e4e4e4", kBottom + 18, fmt::format("{:.0e}", rate));
    const double loss = low + (high - low) * i / decades;
    draw(fmt::format("{},{:.1f}H{}", kLeft, y_of(loss), kRight), "#e4e4e4");
    label(kLeft - 28, y_of(loss) + 4, fmt::format("{:.3f}", loss));
  }
  label(0.5 * (kLeft + kRight), kBottom + 40, "Learning rate");
  label(kLeft - 20, kTop - 14, "Smoothed loss");
  const double suggested = kSuggestedFraction * lowest().learning_rate;
  mark(suggested, "#d9730d", kTop - 8, fmt::format("suggested: {:.1e}", suggested));
  std::string curve;
  for (const auto& [rate, loss] : points_)
    curve += fmt::format(" {:.1f},{:.1f}", x_of(rate), y_of(loss));
  draw(curve, "#1f66c1");
  return svg + "</svg>\n";
}

}  // namespace megalith
