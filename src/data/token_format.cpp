#include "data/token_format.h"

#include <string>

#include "base/hash.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr size_t kProbes = 8;
constexpr size_t kProbeBytes = 32 * kKiB;

/// Adds all of a small file, or evenly spaced probes from the start to the end of a large one.
void add_probes(std::string_view bytes, Hasher& hasher) {
  hasher.add(std::to_string(bytes.size()));
  if (bytes.size() <= kProbes * kProbeBytes) {
    hasher.add(bytes);
    return;
  }
  for (size_t probe = 0; probe < kProbes; ++probe) {
    hasher.add(bytes.substr((bytes.size() - kProbeBytes) * probe / (kProbes - 1), kProbeBytes));
  }
}

}  // namespace

int64_t width_of(TokenType type) {
  switch (type) {
    case TokenType::kU8:
    case TokenType::kI8:
      return 1;
    case TokenType::kU16:
    case TokenType::kI16:
      return 2;
    case TokenType::kI32:
      return 4;
    case TokenType::kI64:
      return 8;
  }
  return 0;
}

uint64_t fingerprint_of(std::string_view index, std::string_view tokens) {
  Hasher hasher;
  add_probes(index, hasher);
  add_probes(tokens, hasher);
  return hasher.value();
}

}  // namespace megalith
