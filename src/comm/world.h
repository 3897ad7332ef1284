// All the ranks of a job, with collectives on host strings and numbers. The base class has no
// transport: it is a single process, or one rank of a dry run. Every rank must make the same calls
// in the same order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "comm/control_channel.h"
#include "comm/link.h"
#include "device/device.h"

namespace megalith {

class Heartbeat;

/// Makes a link for a device's tensors, given a link for host memory among the same ranks.
using LinkWrapper = std::function<std::unique_ptr<Link>(Device& device, std::unique_ptr<Link> host,
                                                        const GroupPlace& place)>;

struct Transport {
  std::string name = "none";  ///< For messages.
  LinkWrapper wrapper;        ///< Empty if tensors are in host memory.
};

class World {
 public:
  explicit World(int size = 1, int rank = 0);
  World(int size, int rank, std::shared_ptr<Heartbeat> heartbeat);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  virtual ~World() = default;

  int size() const { return size_; }
  int rank() const { return rank_; }

  /// Whether this is rank 0, which prints and logs for the job.
  bool is_first() const { return rank_ == 0; }

  /// Where this rank reports its progress.
  Heartbeat& heartbeat() const { return *heartbeat_; }

  /// Creates a link among the ranks that pass the same color.
  virtual std::unique_ptr<Link> connect(Device& /*device*/, const GroupPlace& /*place*/) {
    return nullptr;
  }

  /// Null without a transport. Open at most one, and destroy it before the world.
  virtual std::unique_ptr<ControlChannel> open_control_channel() { return nullptr; }

  /// An all-gather: returns every rank's text, in rank order.
  virtual std::vector<std::string> exchange(const std::string& text) {
    return std::vector<std::string>(size_, text);
  }

  /// The same, but only rank 0 is sure to get the result.
  virtual std::vector<std::string> gather(const std::string& text) { return exchange(text); }

  /// An all-reduce of one integer.
  virtual int64_t sum(int64_t number) { return number * size_; }

  /// An all-reduce in place: replaces each number by its sum over the ranks.
  virtual void add_up(std::span<double> numbers) {
    for (double& number : numbers) number *= size_;
  }

  /// Advances the transfers in flight, for transports that make progress only inside their calls.
  virtual void poll() {}

  /// The transport of links that are created from now on.
  const Transport& transport() const { return transport_; }
  void use(Transport transport) { transport_ = std::move(transport); }

  /// The job's last all-gather, which a rank may enter whatever the others are doing. A rank with a
  /// non-empty `failure` waits only a few seconds, and gets no result if the others do not join.
  virtual std::vector<std::string> final_exchange(const std::string& failure) {
    return exchange(failure);
  }

  /// Runs `action` on this rank. If it throws on any rank, every rank throws the first such error.
  void together(const std::function<void()>& action);

 private:
  int size_;
  int rank_;
  std::shared_ptr<Heartbeat> heartbeat_;
  Transport transport_;
};

/// The keys are names that users know, such as flags.
using NamedValues = std::map<std::string, std::string>;

/// Refuses on all ranks unless they have the same values, since ranks that were started differently
/// would hang or train wrongly. The message names the first rank that differs, and its differences.
/// `subject` is a noun such as "settings". Ranks that agree exchange only a checksum.
void require_same(World& world, std::string_view subject, const NamedValues& values);

}  // namespace megalith
