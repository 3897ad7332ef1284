#include "comm/traffic_log.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/integers.h"

namespace megalith {

class TrafficLog::LoggedTransfer final : public Transfer {
 public:
  LoggedTransfer(std::unique_ptr<Transfer> transfer, Stopwatch& stopwatch, Row& row)
      : transfer_(std::move(transfer)), stopwatch_(stopwatch), row_(row) {}

  void wait() override {
    const auto lap = stopwatch_.start(row_.waited_seconds);
    if (transfer_) transfer_->wait();
  }

 private:
  std::unique_ptr<Transfer> transfer_;
  Stopwatch& stopwatch_;
  Row& row_;
};

class TrafficLog::LoggedLink final : public Link {
 public:
  LoggedLink(std::unique_ptr<Link> link, TrafficLog& log, int ranks)
      : link_(std::move(link)), log_(log), ranks_(ranks) {}

  void open_routes() override { link_->open_routes(); }

  std::unique_ptr<Transfer> start(const Message& message) override {
    Row& row = log_.rows_[{message.kind, ranks_}];
    ++row.calls;
    row.bytes += std::max(message.from.bytes(), message.to.bytes());
    return std::make_unique<LoggedTransfer>(link_->start(message), *log_.stopwatch_, row);
  }

 private:
  std::unique_ptr<Link> link_;
  TrafficLog& log_;
  int ranks_;
};

TrafficLog::TrafficLog(World& world, Device& device)
    : world_(world), plain_(world.transport()), stopwatch_(make_stopwatch(device)) {
  world.use({plain_.name, [this](Device& of, std::unique_ptr<Link> link, const GroupPlace& place) {
               if (plain_.wrapper) link = plain_.wrapper(of, std::move(link), place);
               return std::make_unique<LoggedLink>(std::move(link), *this, place.size);
             }});
}

TrafficLog::~TrafficLog() { world_.use(std::move(plain_)); }

std::string TrafficLog::table() const {
  std::string lines = fmt::format("{:<16}{:>6}{:>12}{:>16}{:>16}", "Comm. Op", "Ranks", "Count",
                                  "Total (MiB)", "Waited (ms)");
  for (const auto& [key, row] : rows_) {
    lines +=
        fmt::format("\n{:<16}{:>6}{:>12}{:>16.3f}{:>16.2f}", collective_name(key.first), key.second,
                    row.calls, static_cast<double>(row.bytes) / kMiB, 1000 * row.waited_seconds);
  }
  return lines;
}

}  // namespace megalith
