// Takes the place of cudnn.cpp in a build that did not find cuDNN.
#include "device/cuda/cudnn.h"

namespace megalith {

OpenedCudnn open_cudnn(cudaStream_t /*stream*/, int /*capability*/) {
  return {.state = "this build has no cuDNN; install version 9 or later, and build again"};
}

}  // namespace megalith
