// Where several warps search one node, each offers its best split, and a later kernel picks one.
#include "gains.cuh"

struct Offer {
  Split split;
  int group;  // of its feature, in the node's order; MISSING_CODE if the warp found no split
};
static_assert(sizeof(Offer) <= OFFER_WORDS * sizeof(int64), "See layout.py.");

__device__ __forceinline__ Offer& offer_at(int64* offers, int64 number) {
  return *(Offer*)(offers + number * OFFER_WORDS);
}

// One warp offers the best that its lanes have seen.
__device__ __forceinline__ void make_offer(Offer& offer, const Growth& growth, const Judge& judge) {
  const Rank best = judge.best.rank.best_of(LaneGroup{WARP});
  if (judge.holds(best)) offer = {judge.best, best.position() / growth.max_features};
  if (!best.exists() && lane_number() == 0) offer.group = MISSING_CODE;
}

// One warp picks the best of `count` offers from number `first` on. Returns whether the node takes
// it. If so, every lane's judge holds it.
__device__ __forceinline__ bool pick_offer(Judge& judge, int64* offers, int64 first, int count) {
  int group = MISSING_CODE, picked = 0;
  Rank own;
#pragma unroll 1
  for (int number = lane_number(); number < count; number += WARP) {
    const Offer& offer = offer_at(offers, first + number);
    if (offer.group == MISSING_CODE || offer.group > group) continue;
    if (offer.group == group && !offer.split.rank.beats(own)) continue;
    group = offer.group;
    own = offer.split.rank;
    picked = number;
  }
  if (group != warp_reduce(group, Least{})) own = {};
  const Rank best = own.best_of(LaneGroup{WARP});
  if (!best.exists()) return false;
  const int winner = __ffs(__ballot_sync(ALL_LANES, own.order == best.order)) - 1;
  judge.best = offer_at(offers, first + __shfl_sync(ALL_LANES, picked, winner)).split;
  return judge.is_worthwhile();
}
