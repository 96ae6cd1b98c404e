"""The C functions that every kernel may call.

Those on f32 choose between finished results and never branch or call, so that loops over them vectorise. Their
polynomials are minimax fits over the stated ranges.
"""

PRELUDE = r"""#include <stdint.h>

#define INLINE static inline __attribute__((always_inline, unused))
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define MAD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define MAD(a, b, c) ((a) * (b) + (c))
#endif

/* For each width: bits, floor division as NumPy does it, and keys. Keys are integers in the order of their floats,
   with NaN at the end that wins, which makes a max or a min a reduction that compilers vectorise. */
#define FLOAT(name, T, I, U, TOP, f) \
  INLINE U name##_bits(T x) { union { T x; U u; } both = {.x = x}; return both.u; } \
  INLINE T name##_of(U u) { union { T x; U u; } both = {.u = u}; return both.x; } \
  INLINE I name##_flip(I i) { return i ^ ((i >> (8 * sizeof i - 1)) & TOP); } \
  INLINE I name##_max_key(T x) { return name##_flip(name##_bits(x)) & -(I)(x == x) | TOP & -(I)(x != x); } \
  INLINE I name##_min_key(T x) { return name##_flip(name##_bits(x)) & -(I)(x == x) | ~TOP & -(I)(x != x); } \
  INLINE T name##_of_key(I key) { return name##_of(name##_flip(key)); } \
  INLINE T name##_mod(T a, T b) { \
    T rest = __builtin_fmod##f(a, b); \
    return rest == 0 ? __builtin_copysign##f(0, b) : (rest < 0) != (b < 0) ? rest + b : rest; \
  } \
  INLINE T name##_floordiv(T a, T b) { \
    if (b == 0) return a / b; \
    T rest = __builtin_fmod##f(a, b), near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0)); \
    T whole = __builtin_floor##f(near); \
    return near == 0 ? __builtin_copysign##f(0, a / b) : near - whole > 0.5 ? whole + 1 : whole; \
  }
FLOAT(f32, float, int32_t, uint32_t, INT32_MAX, f)
FLOAT(f64, double, int64_t, uint64_t, INT64_MAX, )

INLINE int64_t below(int64_t x) { return x < 0 ? x : 0; }
INLINE int64_t above(int64_t x) { return x > 0 ? x : 0; }
INLINE float pick(int condition, float yes, float no) {
  uint32_t mask = -(uint32_t)condition;
  return f32_of(f32_bits(yes) & mask | f32_bits(no) & ~mask);
}

/* A 16-bit float is held in a float, and rounded after each op. */
INLINE float bf16_load(uint16_t h) { return f32_of((uint32_t)h << 16); }
INLINE uint16_t bf16_store(float x) { return f32_bits(x) >> 16; }
INLINE float bf16_round(float x) {
  uint32_t u = f32_bits(x);
  return f32_of((x != x ? u | 0x400000 : u + 0x7fff + (u >> 16 & 1)) & 0xffff0000);
}
INLINE float f16_load(uint16_t h) {
  int32_t a = h & 0x7fff;
  float normal = f32_of((a << 13) + (a >= 0x7c00 ? 224 << 23 : 112 << 23));
  return f32_of(f32_bits(pick(a < 0x400, a * 0x1p-24f, normal)) | (uint32_t)(h & 0x8000) << 16);
}
INLINE uint16_t f16_store(float x) {
  int32_t a = f32_bits(x) & INT32_MAX, normal = (a - (a >= 255 << 23 ? 224 << 23 : 112 << 23)) >> 13;
  int32_t small = f32_bits(f32_of(a) + 0.5f) & 0x3ff, mask = -(a < 113 << 23);
  return small & mask | normal & ~mask | f32_bits(x) >> 16 & 0x8000;
}
INLINE float f16_round(float x) { /* adding a power of two 13 places up pushes out the bits that an f16 lacks */
  int32_t e = f32_bits(x) & 255 << 23;
  e = e < 113 << 23 ? 113 << 23 : e;
  e = e > 143 << 23 ? 143 << 23 : e;
  float big = f32_of(e + (13 << 23)), a = __builtin_fabsf(x) + big - big;
  return __builtin_copysignf(pick(a > 65504, __builtin_inff(), a), x);
}
INLINE float f64_to_odd(double x) { /* an inexact result is odd, so that rounding it again is as rounding once */
  float near = x;
  uint32_t toward_zero = f32_bits(near) - (__builtin_fabs(near) > __builtin_fabs(x));
  return f32_of(toward_zero | (near != x));
}

/* C leaves a float outside an integer's range undefined. These give what NumPy gives on x86-64. */
#define TO_I32(x) ((int32_t)((x) >= -0x1p31f && (x) < 0x1p31f ? (x) : -0x1p31f))
#define TO_I64(x) ((int64_t)((x) >= -0x1p63f && (x) < 0x1p63f ? (x) : -0x1p63f))
#define TO_U64(x) ((x) >= 0x1p63f ? (uint64_t)TO_I64((x) - 0x1p63f) ^ 1ull << 63 : (uint64_t)TO_I64(x))

INLINE uint64_t int_pow(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

INLINE void sift(int64_t *heap, int64_t at, int64_t count, int64_t value) {
  for (int64_t child; (child = 2 * at + 1) < count; heap[at] = heap[child], at = child) {
    child += child + 1 < count && heap[child + 1] > heap[child];
    if (heap[child] <= value) break;
  }
  heap[at] = value;
}
INLINE void heap_sort(int64_t *row, int64_t count) {
  for (int64_t at = count / 2; at--;) sift(row, at, count, row[at]);
  while (--count > 0) {
    int64_t last = row[count];
    row[count] = row[0];
    sift(row, 0, count, last);
  }
}

INLINE float f32_exp(float x) { /* 2^n e^r, with |r| <= ln(2)/2 */
  int zero = x < -104; /* kept out of the arithmetic, since underflow is slow and masks are full of -inf */
  x = pick(zero, 0, pick(x > 89, 89, x));
  float shifted = MAD(x, 1.44269502f, 0x1.8p23f), n = shifted - 0x1.8p23f;
  float r = MAD(n, -1.42860677e-6f, MAD(n, -0x1.62e4p-1f, x));
  float p = MAD(MAD(MAD(MAD(0.00138145545f, r, 0.00836873613f), r, 0.041668389f), r, 0.166665211f), r, 0.49999994f);
  int32_t power = f32_bits(shifted) - f32_bits(0x1.8p23f), half = power >> 1; /* 2^n itself may be no normal float */
  float scaled = (MAD(p, r * r, r) + 1) * f32_of((uint32_t)(half + 127) << 23);
  return pick(zero, 0, scaled * f32_of((uint32_t)(power - half + 127) << 23));
}
INLINE float f32_log(float x) { /* n ln(2) + 2 atanh(f / (2 + f)), with 1 + f between sqrt(1/2) and sqrt(2) */
  int small = x < 0x1p-126f;
  uint32_t u = f32_bits(x * pick(small, 0x1p23f, 1));
  int32_t power = (int32_t)(u - 0x3f3504f3) >> 23;
  float n = power - (-small & 23), f = f32_of(u - ((uint32_t)power << 23)) - 1, z = f / (2 + f), s = z * z;
  float p = MAD(MAD(0.298721611f, s, 0.399775267f), s, 0.666667759f);
  float y = MAD(n, 0x1.62e4p-1f, f + MAD(z, MAD(p, s, -f), n * 1.42860677e-6f));
  return pick(x > 0, pick(x < __builtin_inff(), y, x), pick(x == 0, -__builtin_inff(), __builtin_nanf("")));
}
INLINE float f32_tanh(float x) {
  float a = __builtin_fabsf(x), s = a * a;
  float p = MAD(MAD(MAD(MAD(-0.0057170256f, s, 0.0206505693f), s, -0.0537434928f), s, 0.133314908f), s, -0.333332837f);
  return __builtin_copysignf(pick(a < 0.625f, MAD(p * s, a, a), 1 - 2 / (f32_exp(2 * a) + 1)), x);
}
INLINE float f32_erf(float x) { /* a polynomial below 1; from there to 4, a polynomial for log(1 - erf) */
  float a = __builtin_fabsf(x), s = a * a, t = pick(a > 4, 4, a) - 1;
  float p = MAD(MAD(MAD(7.88911493e-05f, s, -0.000802083989f), s, 0.00518953521f), s, -0.0268544443f);
  float q = MAD(MAD(MAD(0.000185576006f, t, -0.00182617025f), t, 0.00989090092f), t, -0.0415006913f);
  p = MAD(MAD(MAD(p, s, 0.112836003f), s, -0.37612626f), s, 0.128379166f);
  q = MAD(MAD(MAD(q, t, -0.84311831f), t, -2.6389668f), t, -1.84960556f);
  return __builtin_copysignf(pick(a < 1, MAD(p, a, a), 1 - f32_exp(q)), x);
}
"""
