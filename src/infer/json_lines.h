// The JSON Lines files of tasks and prompts, which are small enough for every rank to hold.
#pragma once

#include <functional>
#include <string>

#include "base/json.h"
#include "comm/world.h"

namespace megalith {

/// Calls `take` with the object on each line that is not blank. The file is saved in any form that
/// LineReader takes, and "-" is standard input. Refuses one without an object, and puts the file
/// and the line before whatever `take` refuses. All ranks call it, and only rank 0 reads.
void for_each_object(World& world, const std::string& path,
                     const std::function<void(const Json&)>& take);

/// Refuses an object that has no such string.
const std::string& string_field(const Json& object, const char* key);

}  // namespace megalith
