// Times as Slurm and PBS print them.
#pragma once

#include <chrono>
#include <ctime>
#include <optional>
#include <string>

namespace megalith {

/// "[days-][[hours:]minutes:]seconds". Nothing for anything else, such as "UNLIMITED".
std::optional<std::chrono::duration<double>> duration_in(const std::string& text);

/// Of the job that `qstat -f` reports on; nothing if it has no limit.
std::optional<std::chrono::duration<double>> time_left_in(const std::string& report);

std::chrono::duration<double> time_since(std::time_t moment);

}  // namespace megalith
