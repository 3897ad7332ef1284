// Ops that rearrange elements. To work on each attention head separately, reshape
// [tokens, heads * size] to [tokens * heads, size] first.
#pragma once

#include <vector>

#include "tape/context.h"

namespace megalith {

/// Shares the storage of `x`.
Value reshape(Context& context, const Value& x, Shape shape);

/// A box of `x`, which is copied unless it is contiguous.
Value slice(Context& context, const Value& x, const Box& box);

/// Cuts the columns into consecutive parts of the given widths.
Values split(Context& context, const Value& x, const std::vector<int64_t>& widths);

enum class Axis { kRows, kColumns };

Value concat(Context& context, const Values& parts, Axis axis = Axis::kColumns);

/// Puts copies of `x` side by side.
Value repeat(Context& context, const Value& x, int64_t copies);

}  // namespace megalith
