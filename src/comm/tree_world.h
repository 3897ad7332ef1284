// The world's collectives, made of messages between two ranks. In each of them a rank sends and
// receives a number of messages that grows only with the logarithm of the ranks.
#pragma once

#include "comm/world.h"

namespace megalith {

class TreeWorld : public World {
 public:
  /// Ranks with the same `host_name` share a host.
  TreeWorld(int size, int rank, std::shared_ptr<Heartbeat> heartbeat, std::string host_name)
      : World(size, rank, std::move(heartbeat)), host_name_(std::move(host_name)) {}

  static constexpr int kNobody = -1;

  /// Sends `text` to one rank while it receives a text from another. Either may be kNobody. Texts
  /// between two ranks arrive in order.
  virtual std::string send_receive(int to, const std::string& text, int from) = 0;

  World& host() override;
  std::string broadcast(const std::string& text, int root) override;
  std::string reduce(const std::string& text, const Combine& combine) override;
  std::vector<std::string> exchange(const std::string& text) override;
  std::vector<std::string> gather(const std::string& text) override;
  std::vector<std::string> deliver(AddressedTexts texts) override;
  std::vector<std::string> share_work(int64_t count, const IndexedWork& work) override;
  int64_t sum(int64_t number) override;
  void add_up(std::span<double> numbers) override;
  void maximize(std::span<int64_t> numbers) override;

 private:
  std::string host_name_;
  std::unique_ptr<World> host_;
};

}  // namespace megalith
