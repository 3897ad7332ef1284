// cuDNN loads each kernel that it compiles, and this driver lets that succeed. The build adds all
// other functions of the toolkit's stub, which fail.

static int token = 0;

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#define GIVE_A_HANDLE(function) \
  int function(void** handle) { \
    *handle = &token;           \
    return 0;                   \
  }

extern "C" {

GIVE_A_HANDLE(cuLibraryLoadData)
GIVE_A_HANDLE(cuLibraryGetKernel)
GIVE_A_HANDLE(cuKernelGetFunction)
int cuLibraryUnload() { return 0; }
int cuKernelSetAttribute() { return 0; }
int cuFuncSetAttribute() { return 0; }
}
// NOLINTEND(readability-identifier-naming)
