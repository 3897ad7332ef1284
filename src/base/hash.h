// 64-bit XXH3, for checksums, fingerprints and the keys of random streams.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/random.h"

struct XXH3_state_s;

namespace megalith {

uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0);

/// Sixteen hexadecimal digits, as xxhsum prints them.
std::string to_hex(uint64_t hash);

/// The stream that `seed` gives to one named use, such as a parameter or a dropout site.
inline RandomStream random_stream(uint64_t seed, std::string_view use) {
  return {hash_bytes(use, seed)};
}

/// Gives what hash_bytes() would for all the pieces joined.
class Hasher {
 public:
  Hasher();
  void add(std::string_view bytes);
  uint64_t value() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace megalith
