#include "offload/gradient_offloader.h"

#include <utility>

#include "kernels/copy.h"
#include "offload/offload_store.h"
#include "offload/offload_windows.h"

namespace megalith {

void GradientOffloader::start(const Tensor& term, const Shard& shard, Write write) {
  finish();
  if (write == Write::kOverwrite && depot_.settings().optimizer == Tier::kHost) {
    transit_ = depot_.link().to_host(term, shard.gradient);
  } else if (depot_.is_beside_cpu()) {
    put(term, shard, write);
  } else {
    transit_ = depot_.link().to_host(term, depot_.staging(term.type(), term.size()));
    shard_ = &shard;
    write_ = write;
  }
}

void GradientOffloader::finish() {
  const Tensor term = transit_.finish();
  if (shard_ != nullptr) put(term, *std::exchange(shard_, nullptr), write_);
}

void GradientOffloader::put(const Tensor& term, const Shard& shard, Write write) {
  const ShardWithState whole{shard};
  sweep(depot_, {&whole, 1}, {.gradient = write == Write::kAdd ? Access::kUpdate : Access::kWrite},
        [&](const ShardWithState& window) {
          launch(depot_.worker(), Copy{.from = shard.within(term, window.shard.held),
                                       .to = {window.shard.gradient, write}});
        });
}

}  // namespace megalith
