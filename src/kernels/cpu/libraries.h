// What the CPU kernels are made with, for people.
#pragma once

#include <string>

namespace megalith {

/// "oneDNN 2.6.3, Highway 1.0.3 with AVX2"
std::string cpu_libraries();

}  // namespace megalith
