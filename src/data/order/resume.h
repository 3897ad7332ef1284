// Carries a saved data position over to the corpora of a resumed run, which may have been moved,
// weighted anew, added or dropped. Corpora are recognised by their content.
#pragma once

#include <string>
#include <vector>

#include "data/order/data_position.h"
#include "data/order/split.h"

namespace megalith {

/// Gives `position`, which stands at the start of its corpora, their counters in `saved`, and
/// appends the saved corpora that it lacks, in case they return. Returns lines that tell what has
/// changed.
///
/// A corpus cannot go on if its content or its split has changed. For training data that is
/// refused; validation and test data start again.
std::vector<std::string> resume(DataPosition& position, const DataPosition& saved, Split split);

}  // namespace megalith
