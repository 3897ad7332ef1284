#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <new>

namespace megalith {

uint64_t hash_bytes(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string to_hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t Hasher::value() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace megalith
