// The processes of a job. This class is a world without a transport: one process, or the part of
// one rank in a dry run. Every rank calls the same members in the same order.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "comm/group_place.h"
#include "comm/link.h"
#include "device/device.h"

namespace megalith {

class Heartbeat;
struct Failure;

/// Makes a link for a device's tensors from one for host memory.
using Carrier = std::function<std::unique_ptr<Link>(Device& device, std::unique_ptr<Link> host,
                                                    const GroupPlace& place)>;

struct Transport {
  std::string name = "none";  ///< For people.
  Carrier carrier;            ///< None for tensors in host memory.
};

class World {
 public:
  explicit World(int size = 1, int rank = 0);
  World(int size, int rank, std::shared_ptr<Heartbeat> pulse);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  virtual ~World() = default;

  int size() const { return size_; }
  int rank() const { return rank_; }

  /// The rank that speaks for the job.
  bool is_first() const { return rank_ == 0; }

  /// Where this rank tells the watchdog what it is doing.
  Heartbeat& pulse() const { return *pulse_; }

  /// A link among the ranks that give the same colour.
  virtual std::unique_ptr<Link> connect(Device& /*device*/, const GroupPlace& /*place*/) {
    return nullptr;
  }

  /// Every rank's text, in the order of the ranks.
  virtual std::vector<std::string> exchange(const std::string& text) {
    return std::vector<std::string>(size_, text);
  }

  /// The same on the first rank; the others may get nothing.
  virtual std::vector<std::string> gather(const std::string& text) { return exchange(text); }

  /// The sum of every rank's number.
  virtual int64_t sum(int64_t number) { return number * size_; }

  /// Replaces each number by its sum over the ranks.
  virtual void add_up(std::span<double> numbers) {
    for (double& number : numbers) number *= size_;
  }

  /// Lets transfers advance, for transports that work only when they are called.
  virtual void poll() {}

  /// That of later links.
  const Transport& transport() const { return transport_; }
  void use(Transport transport) { transport_ = std::move(transport); }

  /// The last exchange, which a rank may enter from anywhere. One that has a failure to tell waits
  /// only a few seconds for the others, and gets nothing if they do not come.
  virtual std::vector<std::string> last_words(const std::string& failure) {
    return exchange(failure);
  }

  /// Ends every rank at once, with that message and status.
  virtual void abort(const Failure& /*failure*/) {}

  /// Runs `action` here. If it throws on any rank, every rank throws the first such error.
  void together(const std::function<void()>& action);

 private:
  int size_;
  int rank_;
  std::shared_ptr<Heartbeat> pulse_;
  Transport transport_;
};

}  // namespace megalith
