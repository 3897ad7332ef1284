#include "data/files/token_format.h"

#include <string>

#include "base/hash.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr int64_t kProbes = 8;
constexpr int64_t kProbeBytes = 32 * kKiB;

void add_probes(std::string_view bytes, Hasher& hasher) {
  hasher.add(std::to_string(bytes.size()));
  for (const Extent probe : probes_of(std::ssize(bytes)))
    hasher.add(bytes.substr(probe.first, probe.count));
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

std::vector<Extent> probes_of(int64_t size) {
  if (size == 0) return {};
  if (size <= kProbes * kProbeBytes) return {{0, size}};
  std::vector<Extent> probes(kProbes);
  for (int64_t i = 0; i < kProbes; ++i)
    probes[i] = {(size - kProbeBytes) * i / (kProbes - 1), kProbeBytes};
  return probes;
}

uint64_t fingerprint_of(std::string_view index, std::string_view tokens) {
  Hasher hasher;
  add_probes(index, hasher);
  add_probes(tokens, hasher);
  return hasher.value();
}

}  // namespace megalith
