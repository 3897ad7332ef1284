// Which run a folder of charts belongs to. A job supersedes the later points in its folder, so a
// branch that has its parent's flags must not get its parent's folder.
#pragma once

#include "monitor/run_start.h"

namespace megalith {

/// Creates and returns `folder`, or a subfolder if that has the charts of a run whose --save folder
/// is another and still exists. A job without --save counts to the run that it has loaded.
Path claim_chart_folder(const Path& folder, const RunStart& start);

}  // namespace megalith
