#include "comm/staged_link.h"

#include <utility>

#include "base/integers.h"

namespace megalith {
namespace {

constexpr int64_t kChunkBytes = 64 * kMiB;

class StagedTransfer final : public Transfer {
 public:
  StagedTransfer(Device& device, Arena& memory, Link& host, const Message& message)
      : device_(device), to_(message.to), staged_(message) {
    const auto twin_of = [&](const Tensor& x) {
      return x ? Tensor(memory.allocate(x.bytes()), x.type(), x.shape()) : Tensor();
    };
    staged_.from = twin_of(message.from);
    staged_.to = message.kind == Collective::kAllReduce ? staged_.from : twin_of(message.to);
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

Carrier through_host(Arena::Reserve reserve) {
  return [memory = std::make_shared<Arena>(std::move(reserve), kChunkBytes)](
             Device& device, std::unique_ptr<Link> host, const GroupPlace& /*place*/) {
    return std::make_unique<StagedLink>(device, *memory, std::move(host));
  };
}

}  // namespace megalith
