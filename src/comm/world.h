// All the ranks of a job, with collectives on host strings and numbers. The base class has no
// transport: it is a single process, or one rank of a dry run, whose other ranks are just like it.
// Every rank must make the same calls in the same order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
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

/// Joins the texts of two neighbouring ranges of ranks. It must be associative.
using Combine = std::function<std::string(std::string lower, const std::string& higher)>;

/// Pairs of a destination rank and a text.
using AddressedTexts = std::set<std::pair<int, std::string>>;

using IndexedWork = std::function<std::string(int64_t item)>;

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
  const std::shared_ptr<Heartbeat>& shared_heartbeat() const { return heartbeat_; }

  /// The ranks of this host, in their order. The first call is collective.
  virtual World& host() { return *this; }

  /// Creates a link among the ranks of a group. All ranks call it, each for its own group.
  virtual std::unique_ptr<Link> connect(Device& /*device*/, const GroupPlace& /*place*/) {
    return nullptr;
  }

  /// Null without a transport. Open at most one, and destroy it before the world.
  virtual std::unique_ptr<ControlChannel> open_control_channel() { return nullptr; }

  /// Returns the text of the rank `root`.
  virtual std::string broadcast(const std::string& text, int /*root*/) { return text; }

  /// Combines all ranks' texts in rank order. Only rank 0 gets the result.
  virtual std::string reduce(const std::string& text, const Combine& /*combine*/) { return text; }

  std::string all_reduce(const std::string& text, const Combine& combine) {
    return broadcast(reduce(text, combine), 0);
  }

  /// The text of the first rank that has one.
  std::string first_non_empty(const std::string& text);

  /// Runs `action` on rank 0 alone. Every rank returns its result, or throws its error.
  std::string from_first(const std::function<std::string()>& action);

  /// Sends texts to any ranks, and returns those for this one, sorted. Equal texts for one rank
  /// are merged on their way, and arrive once.
  virtual std::vector<std::string> deliver(AddressedTexts texts);

  /// Runs each of `count` items on one of the ranks. Every rank returns all their results, or
  /// throws the first error.
  virtual std::vector<std::string> share_work(int64_t count, const IndexedWork& work);

  /// An all-gather: returns every rank's text, in rank order. Its memory grows with the ranks, so
  /// training uses it only on host().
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

  /// The same with their maximum.
  virtual void maximize(std::span<int64_t> /*numbers*/) {}
  void maximize_non_negative(std::span<double> numbers);

  int64_t max(int64_t number) {
    maximize({&number, 1});
    return number;
  }

  int64_t min(int64_t number) { return -max(-number); }

  /// The first rank on which `holds` is true, if there is one.
  std::optional<int> first_rank_where(bool holds);

  /// Advances the transfers in flight, for transports that make progress only inside their calls.
  virtual void poll() {}

  /// The transport of links that are created from now on.
  const Transport& transport() const { return transport_; }
  void use(Transport transport) { transport_ = std::move(transport); }

  /// The job's last barrier, which a rank may enter whatever the others are doing. One that has
  /// failed waits only a few seconds. Returns whether all came; if so, collectives work again.
  virtual bool final_barrier(bool /*has_failed*/) { return true; }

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
