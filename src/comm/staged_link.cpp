// host_staging(): a link that copies to the host, uses a host link, and copies back.
#include <utility>

#include "base/integers.h"
#include "comm/transport.h"

namespace megalith {
namespace {

constexpr int64_t kArenaChunkBytes = 64 * kMiB;

class StagedTransfer final : public Transfer {
 public:
  StagedTransfer(Device& device, Arena& memory, Link& host, const Message& message)
      : device_(device), to_(message.to), staged_(message) {
    const auto host_buffer_for = [&](const Tensor& x) {
      return x ? Tensor(memory.allocate(x.bytes()), x.type(), x.shape()) : Tensor();
    };
    staged_.from = host_buffer_for(message.from);
    staged_.to =
        message.kind == Collective::kAllReduce ? staged_.from : host_buffer_for(message.to);
    if (message.from) device.download(message.from, staged_.from.data());
    transfer_ = host.start(staged_);
  }

  void wait() override {
    transfer_->wait();
    if (to_) device_.upload(staged_.to.data(), to_);
  }

 private:
  Device& device_;
  Tensor to_;
  Message staged_;
  std::unique_ptr<Transfer> transfer_;
};

class StagedLink final : public Link {
 public:
  StagedLink(Device& device, Arena& memory, std::unique_ptr<Link> host)
      : device_(device), memory_(memory), host_(std::move(host)) {}

  std::unique_ptr<Transfer> start(const Message& message) override {
    return std::make_unique<StagedTransfer>(device_, memory_, *host_, message);
  }

 private:
  Device& device_;
  Arena& memory_;
  std::unique_ptr<Link> host_;
};

}  // namespace

LinkWrapper host_staging(Arena::Reserve reserve) {
  return [memory = std::make_shared<Arena>(std::move(reserve), kArenaChunkBytes)](
             Device& device, std::unique_ptr<Link> host, const GroupPlace& /*place*/) {
    return std::make_unique<StagedLink>(device, *memory, std::move(host));
  };
}

}  // namespace megalith
