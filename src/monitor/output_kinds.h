// How to recognise the files in which an earlier run reported, for the rule of base/output.h.
#pragma once

#include "base/output.h"

namespace megalith {

extern const FileKind kMetricsFileKind;
extern const FileKind kCsvLogKind;
extern const FileKind kProfileKind;
extern const FileKind kFlopsProfileKind;

}  // namespace megalith
