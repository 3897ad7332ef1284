#include "monitor/records.h"

#include <algorithm>
#include <cmath>

namespace megalith {

std::vector<NamedValue> named_losses(const LossRecord& losses) {
  std::vector<NamedValue> named{{"lm", losses.lm}};
  if (losses.sop) named.push_back({"sop", *losses.sop});
  if (losses.moe) named.push_back({"moe", *losses.moe});
  return named;
}

double perplexity(double loss) { return std::exp(std::min(loss, 20.0)); }

}  // namespace megalith
