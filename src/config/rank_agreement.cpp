#include "config/rank_agreement.h"

#include "comm/agreement.h"

namespace megalith {

void require_same_settings(World& world, const Options& options) {
  Facts facts;
  for (const Setting& setting : options.settings()) facts[setting.name] = to_text(setting.value);
  for (const char* own : {"--threads", "--nvme-path"}) facts.erase(own);
  require_same(world, "settings", facts);
}

}  // namespace megalith
