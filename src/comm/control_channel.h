// Short out-of-band messages between any two ranks, for use from a second thread. Messages from one
// sender arrive in order. No call throws or waits for another rank.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace megalith {

struct ControlMessage {
  int sender = 0;
  std::string text;
};

class ControlChannel {
 public:
  virtual ~ControlChannel() = default;

  /// Returns false if the transport is unavailable at the moment.
  virtual bool send(int rank, std::string text) = 0;

  /// The messages that have arrived, or nullopt if the transport is unavailable at the moment.
  virtual std::optional<std::vector<ControlMessage>> receive() = 0;

  /// Whether every send had completed by the last receive().
  virtual bool has_sent_all() const = 0;

  /// Asks the launcher to end every rank. It may return, or hang.
  virtual void abort(int status) = 0;
};

}  // namespace megalith
