// Short letters between any two ranks, beside all their other traffic and from another thread.
// Those of one sender arrive in order. No call throws, or waits for another rank.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace megalith {

struct Letter {
  int sender = 0;
  std::string text;
};

class ControlChannel {
 public:
  virtual ~ControlChannel() = default;

  /// False if the transport cannot be used just now.
  virtual bool send(int rank, std::string text) = 0;

  /// What has arrived; nothing if the transport cannot be used just now.
  virtual std::optional<std::vector<Letter>> collect() = 0;

  /// Whether every letter had left by the last collect().
  virtual bool has_sent_all() const = 0;

  /// Has the launcher end every rank. It may return, or hang.
  virtual void abort(int status) = 0;
};

}  // namespace megalith
