// What each PTX instruction does, under its name less the parts that assembly.py ignores.
#include <math.h>

#include "warp.h"

// Enters the operation under each name "<prefix>.<type>", for the types in a list like "u32 b32".
void define(const char* prefix, const char* types, Operation operation);

// `a`, `b` and `c` are the operands after the first, as type In.
#define LANEWISE(Out, In, expression)                                                    \
  [](Execution& execution) {                                                             \
    const Register &first = execution[1], &second = execution[2], &third = execution[3]; \
    execution.assign<Out>(0, [&](int lane) {                                             \
      [[maybe_unused]] const In a = first.get<In>(lane), b = second.get<In>(lane),       \
                                c = third.get<In>(lane);                                 \
      return Out(expression);                                                            \
    });                                                                                  \
  }

template <class T>
void define_order(const char* types) {
  define("setp.lt", types, LANEWISE(int, T, a < b));
  define("setp.le", types, LANEWISE(int, T, a <= b));
  define("setp.gt", types, LANEWISE(int, T, a > b));
  define("setp.ge", types, LANEWISE(int, T, a >= b));
  // Of a number and NaN, these take the number.
  define("min", types, LANEWISE(T, T, b < a || a != a ? b : a));
  define("max", types, LANEWISE(T, T, b > a || a != a ? b : a));
}

template <class T>
void define_arithmetic(const char* types) {
  define("add", types, LANEWISE(T, T, a + b));
  define("sub", types, LANEWISE(T, T, a - b));
  define("mul", types, LANEWISE(T, T, a * b));
  define("neg", types, LANEWISE(T, T, -a));
  define("setp.eq", types, LANEWISE(int, T, a == b));
}

// The operations for which it does not matter whether integers have a sign.
template <class T>
void define_bits(const char* types) {
  constexpr unsigned BITS = 8 * sizeof(T);
  define_arithmetic<T>(types);
  define("setp.ne", types, LANEWISE(int, T, a != b));
  define("mad", types, LANEWISE(T, T, a * b + c));
  define("and", types, LANEWISE(T, T, a & b));
  define("or", types, LANEWISE(T, T, a | b));
  define("xor", types, LANEWISE(T, T, a ^ b));
  define("not", types, LANEWISE(T, T, ~a));
  define("shl", types, LANEWISE(T, T, second.low[lane] < BITS ? a << second.low[lane] : 0));
  define("popc", types, LANEWISE(int, T, __builtin_popcountll(a)));
  define("clz", types, LANEWISE(int, T, a ? __builtin_clzll(a) - (64 - BITS) : BITS));
}

template <class T, class Wide>
void define_integer(const char* types) {
  constexpr unsigned BITS = 8 * sizeof(T);
  define_order<T>(types);
  define("shr", types,
         LANEWISE(T, T,
                  second.low[lane] < BITS ? a >> second.low[lane]
                  : a < 0                 ? -1
                                          : 0));
  define("abs", types, LANEWISE(T, T, a < 0 ? -a : a));
  // Idle lanes hold rubbish, and the host traps on a division by zero or one that overflows.
  define("div", types, LANEWISE(T, T, b ? Wide(a) / b : 0));
  define("rem", types, LANEWISE(T, T, b ? Wide(a) % b : 0));
  define("mul.hi", types, LANEWISE(T, T, Wide(a) * b >> BITS));
  if constexpr (BITS < 64) {
    define("mul.wide", types, LANEWISE(Wide, T, Wide(a) * b));
    define("mad.wide", types, LANEWISE(Wide, T, Wide(a) * b + third.get<Wide>(lane)));
  }
}

template <class T>
void define_float(const char* types) {
  define_arithmetic<T>(types);
  define_order<T>(types);
  define("div", types, LANEWISE(T, T, a / b));
  define("rcp", types, LANEWISE(T, T, 1 / a));
  define("fma", types, LANEWISE(T, T, fma(a, b, c)));
  define("abs", types, LANEWISE(T, T, fabs(a)));
  define("setp.ne", types, LANEWISE(int, T, a<b || a> b));
  // These also hold where either is NaN.
  define("setp.neu", types, LANEWISE(int, T, a != b));
  define("setp.equ", types, LANEWISE(int, T, !(a < b || a > b)));
  define("setp.ltu", types, LANEWISE(int, T, !(a >= b)));
  define("setp.leu", types, LANEWISE(int, T, !(a > b)));
  define("setp.gtu", types, LANEWISE(int, T, !(a <= b)));
  define("setp.geu", types, LANEWISE(int, T, !(a < b)));
}

template <class T>
void define_moves(const char* types) {
  define("mov", types, LANEWISE(T, T, a));
  define("selp", types, LANEWISE(T, T, third.low[lane] & 1 ? a : b));
}

template <class From>
void define_conversions(const char* types) {
  define("cvt.u16", types, LANEWISE(uint16_t, From, a));
  define("cvt.s16", types, LANEWISE(int16_t, From, a));
  define("cvt.u32", types, LANEWISE(uint32_t, From, a));
  define("cvt.s32", types, LANEWISE(int32_t, From, a));
  define("cvt.u64", types, LANEWISE(uint64_t, From, a));
  define("cvt.s64", types, LANEWISE(int64_t, From, a));
  define("cvt.f32", types, LANEWISE(float, From, a));
  define("cvt.f64", types, LANEWISE(double, From, a));
}

// A mask of `length` bits from bit `start` on.
inline uint64_t field(uint32_t start, uint32_t length) {
  return start > 63 ? 0 : (length > 63 ? ~0ULL : (1ULL << length) - 1) << start;
}

template <class T>
void define_fields(const char* types) {
  define("bfi", types, [](Execution& execution) {
    execution.assign<T>(0, [&](int lane) {
      const uint32_t start = execution[3].low[lane] & 255;
      const T bits = field(start, execution[4].low[lane] & 255);
      return (execution[2].get<T>(lane) & ~bits) | (execution[1].get<T>(lane) << start % 64 & bits);
    });
  });
  define("bfe", types, LANEWISE(T, T, (a & field(b & 255, c & 255)) >> b % 64));
}

inline uint32_t reversed(uint32_t bits) {
  bits = __builtin_bswap32(bits);
  bits = (bits & 0x0F0F0F0F) << 4 | (bits >> 4 & 0x0F0F0F0F);
  bits = (bits & 0x33333333) << 2 | (bits >> 2 & 0x33333333);
  return (bits & 0x55555555) << 1 | (bits >> 1 & 0x55555555);
}

inline uint64_t joined(uint32_t low, uint32_t high) { return uint64_t(high) << 32 | low; }

inline uint32_t permuted(uint64_t bytes, uint32_t choices) {
  uint32_t word = 0;
  for (int at = 0; at < 4; ++at, choices >>= 4) {
    const int8_t byte = bytes >> 8 * (choices & 7);
    word |= uint32_t(uint8_t(choices & 8 ? byte >> 7 : byte)) << 8 * at;
  }
  return word;
}

// A narrow number may be loaded into a wide register, so it is always widened.
template <Space space, class T, int count>
void load(Execution& execution) {
  visit<space, sizeof(T) * count>(execution, count, READ, [&](int lane, char* address) {
    for (int at = 0; at < count; ++at) execution[at].set<int64_t>(lane, ((T*)address)[at]);
  });
}

template <Space space, class T, int count>
void store(Execution& execution) {
  visit<space, sizeof(T) * count>(execution, 0, WRITE, [&](int lane, char* address) {
    for (int at = 0; at < count; ++at) ((T*)address)[at] = execution[at + 1].get<T>(lane);
  });
}

template <class T>
void define_transfers(const char* types) {
#define TRANSFERS(suffix, count)                             \
  define("ld" suffix, types, load<GLOBAL, T, count>);        \
  define("st" suffix, types, store<GLOBAL, T, count>);       \
  define("ld.shared" suffix, types, load<SHARED, T, count>); \
  define("st.shared" suffix, types, store<SHARED, T, count>);
  TRANSFERS("", 1)
  TRANSFERS(".v2", 2)
  TRANSFERS(".v4", 4)
}

#define ATOMIC(space, expression)                                                       \
  [](Execution& execution) {                                                            \
    visit<space, sizeof(T)>(execution, 1, ATOMIC_UPDATE, [&](int lane, char* address) { \
      const T old = *(T*)address, value = execution[2].get<T>(lane);                    \
      *(T*)address = expression;                                                        \
      execution[0].set<T>(lane, old);                                                   \
    });                                                                                 \
  }
#define ATOMICS(name, expression)                          \
  define("atom." name, types, ATOMIC(GLOBAL, expression)); \
  define("atom.shared." name, types, ATOMIC(SHARED_ATOMIC, expression))

template <class T>
void define_atomics(const char* types) {
  ATOMICS("add", old + value);
  if constexpr (std::is_integral_v<T>) {
    ATOMICS("min", value < old ? value : old);
    ATOMICS("max", value > old ? value : old);
    ATOMICS("or", old | value);
  }
}

// A lane that is named in a warp operation's mask must take part in it.
inline void check_mask(const Execution& execution, int operand) {
  uint32_t named = 0;
  for (int lane = 0; lane < WARP; ++lane)
    named |= execution[operand].low[lane] & -(execution.lanes >> lane & 1);
  if (named & ~execution.lanes) throw Fault{"lanes are apart at a warp operation"};
}

// The shadow memory takes a __syncwarp of only some lanes to order nothing, which hides no race.
inline void sync_warp(Execution& execution) {
  check_mask(execution, 0);
  if (shadow && execution.lanes && execution[0].low[__builtin_ctz(execution.lanes)] == ALL_LANES)
    shadow->sync_warp();
}

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };

template <Shuffle mode>
void shuffle(Execution& execution) {
  check_mask(execution, 5);
  uint32_t found[WARP], is_inside[WARP];
  for (int lane = 0; lane < WARP; ++lane) {
    const int by = execution[3].low[lane] % WARP, fixed = execution[4].low[lane] >> 8 & 31;
    const int first = lane & fixed, bound = first | (execution[4].low[lane] & 31 & ~fixed);
    const int source = mode == UP          ? lane - by
                       : mode == DOWN      ? lane + by
                       : mode == BUTTERFLY ? lane ^ by
                                           : first | (by & ~fixed);
    is_inside[lane] = mode == UP ? source >= bound : source <= bound;
    found[lane] = execution[2].low[is_inside[lane] ? source : lane];
  }
  execution.assign<uint32_t>(0, [&](int lane) { return found[lane]; });
  execution.assign<uint32_t>(1, [&](int lane) { return is_inside[lane]; });
}

#define VOTE(expression)                            \
  [](Execution& execution) {                        \
    check_mask(execution, 2);                       \
    const uint32_t votes = execution[1].votes();    \
    execution.assign<uint32_t>(0, [&](int lane) {   \
      const uint32_t mask = execution[2].low[lane]; \
      return expression;                            \
    });                                             \
  }

// Folds `value` over the lanes of each lane's mask, from `start`.
#define OVER_MASK(T, start, expression)                              \
  [](Execution& execution) {                                         \
    check_mask(execution, 2);                                        \
    const Register &values = execution[1], &masks = execution[2];    \
    execution.assign<T>(0, [&](int lane) {                           \
      T result = start;                                              \
      for (int other = 0; other < WARP; ++other) {                   \
        const T value = values.low[other];                           \
        result = masks.low[lane] >> other & 1 ? expression : result; \
      }                                                              \
      return result;                                                 \
    });                                                              \
  }

inline void define_warp_operations() {
  define("shfl.up", "b32", shuffle<UP>);
  define("shfl.down", "b32", shuffle<DOWN>);
  define("shfl.bfly", "b32", shuffle<BUTTERFLY>);
  define("shfl.idx", "b32", shuffle<INDEX>);
  define("vote.ballot", "b32", VOTE(votes & mask));
  define("vote.any", "pred", VOTE((votes & mask) != 0));
  define("vote.all", "pred", VOTE((votes & mask) == mask));
  define("match.any", "b32", OVER_MASK(uint32_t, 0, result | (value == values.low[lane]) << other));
  define("redux.add", "u32 s32", OVER_MASK(uint32_t, 0, result + value));
  define("redux.or", "b32", OVER_MASK(uint32_t, 0, result | value));
  define("redux.max", "u32", OVER_MASK(uint32_t, 0, value > result ? value : result));
  define("redux.max", "s32", OVER_MASK(int32_t, INT32_MIN, value > result ? value : result));
  define("bar", "warp", sync_warp);
}

inline void define_operations() {
  define_moves<uint32_t>("pred b16 u16 s16 b32 u32 s32 f32");
  define_moves<uint64_t>("b64 u64 s64 f64");
  define_bits<uint16_t>("b16 u16 s16");
  define_bits<uint32_t>("pred b32 u32 s32");
  define_bits<uint64_t>("b64 u64 s64");
  define_integer<uint16_t, uint32_t>("u16");
  define_integer<int16_t, int32_t>("s16");
  define_integer<uint32_t, uint64_t>("u32");
  define_integer<int32_t, int64_t>("s32");
  define_integer<uint64_t, unsigned __int128>("u64");
  define_integer<int64_t, __int128>("s64");
  define_float<float>("f32");
  define_float<double>("f64");
  define_fields<uint32_t>("b32 u32");
  define_fields<uint64_t>("b64 u64");
  define("brev", "b32", LANEWISE(uint32_t, uint32_t, reversed(a)));
  define("bfind", "u32", LANEWISE(int, uint32_t, a ? 31 - __builtin_clz(a) : -1));
  define("bfind.shiftamt", "u32", LANEWISE(int, uint32_t, a ? __builtin_clz(a) : -1));
  define("prmt", "b32", LANEWISE(uint32_t, uint32_t, permuted(joined(a, b), c)));
  define("shf.l.wrap", "b32", LANEWISE(uint32_t, uint32_t, joined(a, b) << c % 32 >> 32));
  define("shf.r.wrap", "b32", LANEWISE(uint32_t, uint32_t, joined(a, b) >> c % 32));
  define("pack", "b64", LANEWISE(uint64_t, uint32_t, joined(a, b)));
  define("unpack", "b64", [](Execution& execution) {
    execution.assign<uint32_t>(0, [&](int lane) { return execution[2].low[lane]; });
    execution.assign<uint32_t>(1, [&](int lane) { return execution[2].high[lane]; });
  });

  define_conversions<uint8_t>("u8");
  define_conversions<int8_t>("s8");
  define_conversions<uint16_t>("u16");
  define_conversions<int16_t>("s16");
  define_conversions<uint32_t>("u32");
  define_conversions<int32_t>("s32");
  define_conversions<uint64_t>("u64");
  define_conversions<int64_t>("s64");
  define("cvt.f64", "f32", LANEWISE(double, float, a));
  define("cvt.f32", "f64", LANEWISE(float, double, a));
  define("cvt.rni.f64", "f64", LANEWISE(double, double, rint(a)));
  define("cvt.rpi.f64", "f64", LANEWISE(double, double, ceil(a)));
  define("cvt.rni.s64", "f64", LANEWISE(int64_t, double, rint(a)));
  define("cvt.rzi.s32", "f64", LANEWISE(int32_t, double, a));
  define("cvt.rzi.s64", "f64", LANEWISE(int64_t, double, a));
  define("cvt.rzi.u32", "f64", LANEWISE(uint32_t, double, a));
  define("cvt.rzi.u64", "f64", LANEWISE(uint64_t, double, a));
  define("cvta.to", "u64", LANEWISE(uint64_t, uint64_t, a));
  define("cvta", "u64", LANEWISE(uint64_t, uint64_t, a));
  define("cvta.shared", "u64", LANEWISE(uint64_t, uint32_t, (uint64_t)shared_memory + a));
  define("cvta.to.shared", "u64", LANEWISE(uint64_t, uint64_t, a - (uint64_t)shared_memory));

  define_transfers<uint8_t>("b8 u8");
  define_transfers<int8_t>("s8");
  define_transfers<uint16_t>("b16 u16");
  define_transfers<int16_t>("s16");
  define_transfers<uint32_t>("b32 u32 f32");
  define_transfers<int32_t>("s32");
  define_transfers<uint64_t>("b64 u64 s64 f64");
  define_atomics<uint32_t>("b32 u32");
  define_atomics<int32_t>("s32");
  define_atomics<uint64_t>("b64 u64");
  define_atomics<int64_t>("s64");
  define_atomics<double>("f64");
  define_warp_operations();
}
