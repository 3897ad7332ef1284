#include "monitor/records.h"

#include <algorithm>
#include <cmath>

namespace megalith {

double EvaluationRecord::perplexity() const { return std::exp(std::min(loss, 20.0)); }

}  // namespace megalith
