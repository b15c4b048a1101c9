// Finds a vector of points among buckets whose ends were summed in float.
//
// Note [Tagged ends]
// Floats that are not negative order as their bits do. So an end's last bits make way for a tag,
// which names its bucket and grows with it. The least unsigned distance from a point up to a tagged
// end then gives both the bucket and how near its end is, in two operations for each bucket.
// A point is sure if no end lies within the margin of it, which covers all rounding. Its bucket is
// then the one that Note [Tiles] gives.
#pragma once

#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

template <int kTagBits>
class EndSearch {
 public:
  static MYLIB_INLINE Floats tagged(Floats ends, int tag) {
    return Floats((Ints(ends) & ~kTagMask) | tag);
  }

  MYLIB_INLINE EndSearch(Floats points, Floats margins)
      : low_(Ints(points - margins) & ~kTagMask), high_(points + margins) {}

  // Four at a time, which do not wait for each other.
  template <class EndsAt>
  MYLIB_INLINE void scan(int count, EndsAt ends_at) {
    const auto distance = [&](int place) { return Distances(ends_at(place)) - Distances(low_); };
    nearest_ = distance(count - 1);
    int place = 0;
    for (; place + 4 <= count; place += 4) {
      nearest_ = lesser(
          nearest_,
          lesser(
              lesser(distance(place), distance(place + 1)),
              lesser(distance(place + 2), distance(place + 3))));
    }
    for (; place + 1 < count; ++place) {
      nearest_ = lesser(nearest_, distance(place));
    }
  }

  MYLIB_INLINE Ints tags() const {
    return Ints(nearest_) & kTagMask;
  }

  // A bit for each lane. No lane is sure whose point is NaN or infinite.
  MYLIB_INLINE uint64_t sure() const {
    const Floats ends = Floats((nearest_ + Distances(low_)) & ~kTagMask);
    return lane_bits((ends > high_) & ~low_);
  }

 private:
  using Distances = Vector<uint32_t>;
  static constexpr int32_t kTagMask = (1 << kTagBits) - 1;

  Ints low_;
  Floats high_;
  Distances nearest_;
};

} // namespace mylib::cpu::MYLIB_ISA
