// Where the choices of a routing lie among rows that are sorted by expert: first on this rank, for
// all the experts, and then on each rank of the expert axis, for its own.
#pragma once

#include <vector>

#include "ops/route.h"

namespace megalith {

/// This rank's rows.
struct Seats {
  Tensor places;  ///< As in kernels/dispatch.h.
  int64_t rows = 0;
  bool has_gaps = false;  ///< Whether some rows may be nobody's.
};

/// What an all-to-all along the expert axis does with such rows.
struct Shipment {
  std::vector<Parcel> sent;
  std::vector<Parcel> received;
  Shape sent_shape;
  Shape received_shape;

  Shipment reversed() const { return {received, sent, received_shape, sent_shape}; }
};

struct Seating {
  Seats seats;
  Shipment shipment;
  std::vector<Extent> own_experts;  ///< The rows of each, among those that are received.
};

/// The same number of rows for each expert, which must be enough for any.
Seats padded_seats(Device& device, const Routing& routing, int64_t rows_each);

/// For rows of `width` features. The host must know how many each expert has, so this waits for the
/// device; but a GPU pads them to the capacity instead, where that is known to be the same on all
/// ranks. `has_equal_batches` says that it is in training.
Seating seat(Context& context, const Routing& routing, int64_t width, bool has_equal_batches);

}  // namespace megalith
