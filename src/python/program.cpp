// The Python package's bin/megalith, which needs no Python. It loads the engine instead of linking
// it, so that the bundled libraries stay out of sight of MPI, which has its own hwloc and zlib.
#include <dlfcn.h>

#include <cstdio>

int main(int count, char** words) {
  void* engine = dlopen("$ORIGIN/../lib/libmegalith_engine.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = engine != nullptr ? dlsym(engine, "megalith_main") : nullptr;
  if (entry != nullptr) return reinterpret_cast<int (*)(int, char**)>(entry)(count, words);
  std::fprintf(stderr, "megalith: error: %s\n", dlerror());
  return 1;
}
