// The processes of a job. This class is a world without a transport: one process, or the part of
// one rank in a dry run. Every rank calls the same members in the same order.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "comm/link.h"
#include "device/device.h"

namespace megalith {

class World {
 public:
  explicit World(int size = 1, int rank = 0) : size_(size), rank_(rank) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  virtual ~World() = default;

  int size() const { return size_; }
  int rank() const { return rank_; }

  /// The rank that speaks for the job.
  bool is_first() const { return rank_ == 0; }

  /// A link among the ranks that give the same `colour`, numbered by `rank_in_group`.
  virtual std::unique_ptr<Link> connect(Device& /*device*/, int /*colour*/, int /*rank_in_group*/) {
    return nullptr;
  }

  /// Every rank's text, in the order of the ranks.
  virtual std::vector<std::string> exchange(const std::string& text) {
    return std::vector<std::string>(size_, text);
  }

  /// The sum of every rank's number.
  virtual int64_t sum(int64_t number) { return number * size_; }

  /// Lets transfers advance, for transports that work only when they are called.
  virtual void poll() {}

  /// Makes later links carry a GPU's tensors by NCCL, instead of through the host.
  void use_nccl() { uses_nccl_ = true; }
  bool uses_nccl() const { return uses_nccl_; }

  /// The last exchange, which a rank may enter from anywhere. One that has a failure to tell waits
  /// only a few seconds for the others, and gets nothing if they do not come.
  virtual std::vector<std::string> last_words(const std::string& failure) {
    return exchange(failure);
  }

  /// Ends every rank at once.
  virtual void abort(int /*status*/) {}

  /// Runs `action` here. If it throws on any rank, every rank throws the first such error.
  void together(const std::function<void()>& action);

 private:
  int size_;
  int rank_;
  bool uses_nccl_ = false;
};

}  // namespace megalith
