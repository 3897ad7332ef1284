// What libFuzzer calls, for the subject that FUZZ_SUBJECT names. With FUZZ_SEEDS in its environment
// the program first writes the subject's seeds to that folder.
#include <algorithm>

#include "base/environment.h"
#include "base/files.h"
#include "base/hash.h"
#include "fuzz/fuzz.h"

using namespace megalith;

extern "C" size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t most);

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*words*/) {
  const Path folder = env_string("FUZZ_SEEDS");
  if (folder.empty()) return 0;
  for (const std::string& seed : fuzz::seeds_of(fuzz::subjects().at(FUZZ_SUBJECT))) {
    fuzz::put(folder / to_hex(hash_bytes(seed)), seed);
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t most, unsigned seed) {
  if (seed % 4 != 0) return LLVMFuzzerMutate(bytes, size, most);
  const std::string changed = fuzz::with_odd_value({bytes, bytes + size}, seed);
  size = std::min(changed.size(), most);
  std::copy_n(changed.begin(), size, bytes);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const fuzz::Subject& subject = fuzz::subjects().at(FUZZ_SUBJECT);
  fuzz::refusal_of(subject, {reinterpret_cast<const char*>(bytes), size});
  return 0;
}
