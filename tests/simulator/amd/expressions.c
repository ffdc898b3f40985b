// Small expressions, compiled both for the host and for AMD's chips, which must agree bit for bit.
// One kernel gives each lane its own operands, so that LLVM chooses vector instructions, and one
// gives them to a whole wave, so that it chooses scalar ones.

// clang-format off
typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;
typedef _Float16 f16;
typedef u16 U16x2 __attribute__((ext_vector_type(2)));
typedef i16 I16x2 __attribute__((ext_vector_type(2)));
typedef f16 F16x2 __attribute__((ext_vector_type(2)));
typedef float F32x2 __attribute__((ext_vector_type(2)));
typedef u32 U32x2 __attribute__((ext_vector_type(2)));
typedef u32 U32x3 __attribute__((ext_vector_type(3)));
typedef u32 U32x4 __attribute__((ext_vector_type(4)));

typedef struct {
  u32 a, b, c;
  float f, g, h;
  f16 x, y;
  i8 bytes[4];
  i16 shorts[4];
  U32x4 words;
} Operands;

#define AS(type, value) __builtin_bit_cast(type, value)
#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max
#define FMA __builtin_elementwise_fma
#define ABS __builtin_elementwise_abs
#define INLINE __attribute__((always_inline)) static inline

// The 16-byte pieces of memory that a row may use, in each space.
enum { kRoom = 34 };

// HIDE keeps a value from the optimiser, so that each expression is compiled alone, and FORGET
// does that for memory.
#ifdef __AMDGCN__
#define GLOBAL __attribute__((address_space(1)))
#define SHARED __attribute__((address_space(3)))
#define PRIVATE __attribute__((address_space(5)))
#define HIDE(value) \
  if (uniform) asm volatile("" : "+s"(value)); else asm volatile("" : "+v"(value))
#define HIDE_IN_VGPR(value) asm volatile("" : "+v"(value))
#define FORGET(room) asm volatile("" : : "v"(room) : "memory")
#define BALLOT(holds) (__builtin_amdgcn_ballot_w64(holds) >> thread % __builtin_amdgcn_wavefrontsize() & 1)
#define BUFFER(room, bytes) __builtin_amdgcn_make_buffer_rsrc( \
    (void*)(room), 0, bytes, __builtin_amdgcn_wavefrontsize() == 32 ? 0x31027000 : 0x27000)
#define LOAD_WITHIN(room, bytes, at) __builtin_amdgcn_raw_buffer_load_b32(BUFFER(room, bytes), at, 0, 0)
#define ADD_WITHIN(room, bytes, at, value) BufferAdd(value, BUFFER(room, bytes), at, 0, 0)
#define IN_LANE_5(value) (__builtin_amdgcn_s_sleep(1), \
    WriteLane(77, 5, value) + (thread % __builtin_amdgcn_wavefrontsize() == 5 ? (value) - 77 : 0))
float BufferAdd(float, __amdgpu_buffer_rsrc_t, int, int, int) asm("llvm.amdgcn.raw.ptr.buffer.atomic.fadd.f32");
u32 WriteLane(u32, u32, u32) asm("llvm.amdgcn.writelane.i32");
static SHARED __attribute__((loader_uninitialized)) U32x4 shared_rooms[64][kRoom];
#else
#define GLOBAL
#define SHARED
#define PRIVATE
#define HIDE(value)
#define HIDE_IN_VGPR(value)
#define FORGET(room)
#define BALLOT(holds) (holds)
#define LOAD_WITHIN(room, bytes, at) ((at) < (bytes) ? *(u32*)((char*)(room) + (at)) : 0)
#define ADD_WITHIN(room, bytes, at, value) ((at) < (bytes) ? *(float*)((char*)(room) + (at)) += (value) : 0)
#define IN_LANE_5(value) (value)
static U32x4 shared_rooms[1][kRoom];
#endif

// The payload of a NaN, and the sign of a zero, may differ.
INLINE u32 Bits(float value) {
  const u32 bits = AS(u32, value);
  return bits << 1 > 0xff000000 ? 1 : bits << 1 == 0 ? 0 : bits;
}
INLINE u32 HalfBits(f16 value) {
  const u16 bits = AS(u16, value);
  return (bits & 0x7fff) > 0x7c00 ? 1 : (bits & 0x7fff) == 0 ? 0 : bits;
}
INLINE u32 Folded(u64 value) { return value ^ value >> 32 ^ value >> 47; }
INLINE u32 Halves(F16x2 pair) { return HalfBits(pair.x) | HalfBits(pair.y) << 16; }
INLINE u32 Floats(F32x2 pair) { return Bits(pair.x) + 3 * Bits(pair.y); }

#define WORD(...) \
  { HIDE(a); HIDE(b); HIDE(c); HIDE(f); HIDE(g); HIDE(h); HIDE(xy); \
    const u64 p = (u64)a << 32 | b, q = (u64)c << 32 | a; \
    const u16 s = a, t = b >> 16, u = c; \
    const F16x2 halves = AS(F16x2, xy); \
    const f16 x = halves.x, y = halves.y; \
    out[count] = (__VA_ARGS__); \
    lines[count++] = __LINE__; }
#define LONG(...) WORD(Folded(__VA_ARGS__))
#define SHORT(...) WORD((u16)(__VA_ARGS__))
#define PAIR(...) WORD(AS(u32, (__VA_ARGS__)))
#define FLOAT(...) WORD(Bits(__VA_ARGS__))
#define HALF(...) WORD(HalfBits(__VA_ARGS__))
#define ORDERS(type, left, right) \
  WORD((type)(left) < (type)(right) ? c : b) WORD((type)(left) <= (type)(right) ? c : b) \
  WORD((type)(left) > (type)(right) ? c : b) WORD((type)(left) >= (type)(right) ? c : b) \
  WORD((type)(left) == (type)(right) ? c : 5) WORD((type)(left) != (type)(right) ? c : 5)
// A branch and a ballot bring out the predicates that a selection would turn round.
#define BRANCH(holds) WORD(({ u32 value = c; if (holds) { HIDE(b); value = b; } value; }))
#define MORE_ORDERS(type, left, right) \
  WORD(BALLOT((type)(left) <= (type)(right))) WORD(BALLOT((type)(left) >= (type)(right))) \
  WORD(BALLOT((type)(left) < (type)(right))) WORD(BALLOT((type)(left) != (type)(right))) \
  BRANCH((type)(left) < (type)(right)) BRANCH((type)(left) > (type)(right)) \
  BRANCH((type)(left) <= (type)(right)) BRANCH((type)(left) >= (type)(right)) \
  BRANCH((type)(left) == (type)(right)) BRANCH((type)(left) != (type)(right))
#define AT(SPACE, type, offset) (*(SPACE type*)((SPACE char*)room + (offset)))
#define MOVES(SPACE, start) { \
    SPACE U32x4* room = (start); \
    AT(SPACE, U32x4, 0) = AT(SPACE, U32x4, 16) = (U32x4){a, b, c, a ^ b}; FORGET(room); \
    AT(SPACE, U32x2, 512) = AT(SPACE, U32x2, 8) = (U32x2){b, c + 1}; FORGET(room); \
    AT(SPACE, u32, 260) = a; AT(SPACE, u32, 4) = c; FORGET(room); \
    AT(SPACE, u32, 16) = AT(SPACE, U32x3, 0).x; AT(SPACE, u32, 28) = b; FORGET(room); \
    AT(SPACE, u32, 32) = a; AT(SPACE, u32, 36) = b; AT(SPACE, u32, 40) = c; FORGET(room); \
    AT(SPACE, u32, 44) = c; AT(SPACE, u16, 2) = b; AT(SPACE, u16, 12) = a >> 16; \
    AT(SPACE, u8, 21) = c; AT(SPACE, u8, 26) = b >> 16; FORGET(room); \
    WORD(({ const U32x4 all = AT(SPACE, U32x4, 0); all.x + 3 * all.y + 5 * all.z + 7 * all.w; })) \
    FORGET(room); WORD(AT(SPACE, u32, 32) + 3 * AT(SPACE, u32, 36) + 5 * AT(SPACE, u32, 40)) \
    FORGET(room); LONG(AT(SPACE, u64, 16) + AT(SPACE, u64, 40)) \
    FORGET(room); LONG(AT(SPACE, u64, 0) + AT(SPACE, u64, 512)) \
    FORGET(room); WORD(AT(SPACE, u32, 4) - AT(SPACE, u32, 260)) \
    FORGET(room); WORD(AT(SPACE, u32, 4) - AT(SPACE, u32, 24)) \
    FORGET(room); LONG(AT(SPACE, u64, 24)) FORGET(room); WORD(AT(SPACE, u32, 20)) \
    FORGET(room); WORD(AT(SPACE, u8, 21) + AT(SPACE, i8, 3)) \
    FORGET(room); WORD(AT(SPACE, u16, 2) + AT(SPACE, i16, 26)) \
    FORGET(room); PAIR((U16x2){AT(SPACE, u16, 12), AT(SPACE, u16, 2)}) \
    FORGET(room); PAIR((U16x2){AT(SPACE, u8, 26), AT(SPACE, u8, 1)}) }
#define ATOMICS(SPACE, start) { \
    SPACE U32x4* room = (start); \
    WORD(__atomic_fetch_add(&AT(SPACE, u32, 0), a, 0)) WORD(__atomic_fetch_sub(&AT(SPACE, u32, 0), b, 0)) \
    WORD(__atomic_fetch_or(&AT(SPACE, u32, 0), c, 0)) WORD(__atomic_fetch_and(&AT(SPACE, u32, 0), a, 0)) \
    WORD(__atomic_fetch_xor(&AT(SPACE, u32, 0), b, 0)) WORD(__atomic_fetch_max(&AT(SPACE, u32, 0), c, 0)) \
    WORD(__atomic_fetch_min(&AT(SPACE, i32, 0), a, 0)) WORD(__atomic_fetch_max(&AT(SPACE, i32, 0), b, 0)) \
    WORD(__atomic_fetch_min(&AT(SPACE, u32, 0), c, 0)) \
    WORD((__atomic_fetch_add(&AT(SPACE, u32, 0), a, 0), 0)) WORD(__atomic_load_n(&AT(SPACE, u32, 0), __ATOMIC_ACQUIRE)) }
#define FLOAT_ORDERS(type, left, right) \
  ORDERS(type, left, right) \
  WORD(!(left < right)) WORD(!(left <= right)) WORD(!(left > right)) WORD(!(left >= right)) \
  WORD(left < right) WORD(left <= right) WORD(left > right) WORD(left >= right) \
  WORD(left == right) WORD(left != right) WORD(left == left) WORD(left != left) \
  WORD(__builtin_islessgreater(left, right)) WORD(!__builtin_islessgreater(left, right)) \
  WORD(__builtin_isfpclass(left, 0x114)) WORD(__builtin_isfpclass(right, 0x2a3))
#define EXTREMES(KIND, type, one, two, three) \
  KIND(MIN((type)one, (type)two)) KIND(MAX((type)one, (type)two)) \
  KIND(MIN(MIN((type)one, (type)two), (type)three)) KIND(MAX(MAX((type)one, (type)two), (type)three)) \
  KIND(MAX(MIN((type)one, (type)two), (type)three)) KIND(MIN(MAX((type)one, (type)two), (type)three)) \
  KIND(MIN(MAX((type)one, (type)3), (type)60))

// Writes each expression's value, and its line in this file. Returns how many there are.
INLINE int Evaluate(const Operands* in, u32* restrict out, u16* restrict lines, int uniform,
                    u32 thread) {
  u32 a = in->a, b = in->b, c = in->c, xy = AS(u32, ((F16x2){in->x, in->y}));
  float f = in->f, g = in->g, h = in->h;
  int count = 0;
  WORD(a + b) WORD(a - b) WORD(a - 77) WORD(a + 3000) WORD(a + b + c) WORD(a * b) WORD(a * 3000)
  WORD(a * b + c) WORD((u64)a * b >> 32) WORD((i64)(i32)a * (i32)b >> 32) WORD(ABS((i32)a | 1))
  WORD((a & 0xffffff) * (b >> 8)) WORD((a >> 8) * (b >> 8) + c) WORD((u64)(a >> 8) * (b >> 8) >> 32)
  WORD((u32)((i32)a >> 8) * ((i32)b >> 8)) WORD((u32)((i32)a >> 8) * ((i32)b >> 8) + c)
  WORD((i64)((i32)a >> 8) * ((i32)b >> 8) >> 32)
  WORD(a / (b >> c % 32 | 1)) WORD((i32)a % ((i32)b >> 20 | 2))
  WORD(__builtin_elementwise_sub_sat(a, b)) WORD(__builtin_elementwise_add_sat(a, b))
  WORD(__builtin_elementwise_sub_sat((i32)a, (i32)b)) WORD(__builtin_elementwise_add_sat((i32)a, (i32)b))
  WORD(a & b) WORD(a | b) WORD(a ^ b) WORD(~a) WORD(~(a ^ b)) WORD(~(a & b)) WORD(~(a | b))
  WORD(a & ~b) WORD(a | ~b) WORD(a | b | c) WORD(a ^ b ^ c) WORD((a & b) | c) WORD((a ^ b) + c)
  WORD((a & b) | (~a & c)) WORD((a & b) ^ (c | a)) WORD(a | 0x100) WORD(a & ~0x100)
  WORD(a << b % 32) WORD(a >> b % 32) WORD((i32)a >> b % 32) WORD(a << 7 | b) WORD((a + b) << 3)
  WORD((a << 1) + b) WORD((a << 2) + b) WORD((a << 3) + b) WORD((a << 4) + b)
  WORD(a >> 5 & 1023) WORD((i32)(a << 5) >> 20) WORD((i8)a) WORD((i16)a) WORD((1u << a % 32) - 1)
  WORD(a >> 9 & 1 ? b : c) WORD(a >> 9 & 1 ? c : b) WORD(a > 3000 ? b : c) WORD((i32)a < -3000 ? b : c)
  WORD(__builtin_bswap32(a)) WORD(__builtin_bitreverse32(a)) WORD(__builtin_rotateright32(a, b))
  WORD(__builtin_popcount(a) + b) WORD(__builtin_clz(a | 1)) WORD(__builtin_ctz(a | 1u << 31))
  WORD((a & 0xffff) | b << 16) WORD(a >> 16 | b << 16) WORD(a >> 16 | (b & 0xffff0000))
  PAIR((U16x2){s, t}) PAIR((U16x2){t, s}) PAIR((U16x2){a >> 16, t}) PAIR((U16x2){s, u})
  WORD((a >> 8 & 0xff) + (b >> 24) + (i8)(c >> 16))
  ORDERS(u32, a, b) ORDERS(i32, a, b) ORDERS(u64, p, q) ORDERS(i64, p, q)
  ORDERS(u16, s + u, t + u) ORDERS(i16, s + u, t + u)
  MORE_ORDERS(u32, a, b) MORE_ORDERS(i32, a, b) MORE_ORDERS(u64, p, q) MORE_ORDERS(i64, p, q)
  MORE_ORDERS(u16, s + u, t + u) MORE_ORDERS(i16, s + u, t + u) MORE_ORDERS(float, f, g)
  MORE_ORDERS(u32, a, 3000) MORE_ORDERS(i32, a, 3000)
  WORD(({ u32 own = a ^ b; HIDE(own); own += 3000; HIDE(own); own *= 700; HIDE(own); own |= 1u << 20; HIDE(own); own &= ~(1u << 9); HIDE(own); own; }))
  WORD(({ u32 small = 3000, top = 1u << 31; HIDE(small); HIDE(top); small + top; }))
  WORD(({ u64 narrow = (i16)a; HIDE(narrow); Folded(narrow); }))
  EXTREMES(WORD, u32, a, b, c) EXTREMES(WORD, i32, a, b, c)
  EXTREMES(SHORT, u16, s, t, u) EXTREMES(SHORT, i16, s, t, u)

  LONG(p + q) LONG(p - q) LONG(5 - p) LONG(p - 77) LONG(p * q) LONG((u64)a * b + q) LONG((p << 2) + q)
  LONG((i64)(i32)a * (i32)b + q) LONG(p << c % 64) LONG(p >> c % 64) LONG((i64)p >> c % 64)
  LONG(p & q) LONG(p | q) LONG(~p ^ q) LONG(p & ~q) LONG(p | ~q) LONG(~p) LONG(c & 1 ? p : q)
  LONG(p / (q >> c % 64 | 1)) LONG((i64)p / ((i64)q >> c % 64 | 2)) LONG((i64)(p << 40) >> 40)
  WORD(__builtin_clzll(p >> c % 64 | 1)) WORD(__builtin_ctzll(p | 1ull << 63))
  WORD(__builtin_popcountll(p)) WORD(a > b && b < c || c == a ? a : c)

  SHORT(s + t) SHORT(s - t) SHORT((u32)s * t) SHORT((u32)s * t + u) SHORT(s << t % 16)
  SHORT(s >> t % 16) SHORT((i16)s >> t % 16) SHORT((u16)(s + t) >> 3) SHORT((i16)(s + t) >> 3)
  SHORT((u16)(s + t) << 3 | u) SHORT((s + t & u) ^ t) SHORT(a > b ? s + t : u)
  WORD(({ u16 own = s; HIDE_IN_VGPR(own); own = (u16)(own >> 4); HIDE_IN_VGPR(own); own; }))
  WORD(({ i16 own = s; HIDE_IN_VGPR(own); own = (i16)(own >> 4); HIDE_IN_VGPR(own); own; }))
  WORD(({ u16 own = s & 3; HIDE_IN_VGPR(own); own != 0; }))
  WORD((u32)s * t + c) WORD((i16)s * (i16)t + c) SHORT(__builtin_elementwise_sub_sat(s, t))
  PAIR(AS(U16x2, a) + AS(U16x2, b).yx) PAIR(AS(U16x2, a) - AS(U16x2, b)) PAIR(AS(U16x2, a) - 8)
  PAIR(AS(U16x2, a) * AS(U16x2, b)) PAIR(AS(U16x2, a) * AS(U16x2, b) + AS(U16x2, c).xx)
  PAIR(AS(U16x2, a) << 4) PAIR(AS(U16x2, a) >> 4) PAIR(AS(I16x2, a) >> 4)
  PAIR(MIN(AS(U16x2, a), AS(U16x2, b))) PAIR(MAX(AS(U16x2, a), AS(U16x2, b)))
  PAIR(MIN(AS(I16x2, a), AS(I16x2, b))) PAIR(MAX(AS(I16x2, a), AS(I16x2, b)))

  FLOAT(f + g) FLOAT(f - g) FLOAT(f - 4) FLOAT(f * g) FLOAT(-ABS(f) * g) FLOAT(f / g)
  FLOAT(FMA(f, g, h)) FLOAT(FMA(f, -g, h)) FLOAT(FMA(f, g, 0.3f)) FLOAT(FMA(f, 0.7f, g))
  FLOAT(__builtin_sqrtf(f)) FLOAT(__builtin_truncf(f)) FLOAT(__builtin_floorf(f))
  FLOAT(__builtin_ceilf(f)) FLOAT(__builtin_rintf(f)) FLOAT(__builtin_copysignf(f, g))
  FLOAT(__builtin_ldexpf(f, (i8)a)) FLOAT(MIN(MAX(f * g, 0.0f), 1.0f))
  WORD(({ int exponent; Bits(__builtin_frexpf(a | 1, &exponent)) + exponent; }))
  FLOAT(__builtin_exp2f((i8)a)) FLOAT(__builtin_log2f(1u << a % 32))
  FLOAT(__builtin_elementwise_minimum(f, g)) FLOAT(__builtin_elementwise_maximum(f, g))
  FLOAT(__builtin_elementwise_maximum(__builtin_elementwise_maximum(f, g), h))
  FLOAT_ORDERS(float, f, g) EXTREMES(FLOAT, float, f, g, h)
  WORD(Floats((F32x2){f, g} + (F32x2){h, f})) WORD(Floats((F32x2){f, g} * h))
  WORD(Floats(FMA((F32x2){f, g}, (F32x2){g, f}, -(F32x2){h, h})))
  FLOAT(a) FLOAT((i32)a) FLOAT(p) FLOAT((i64)p) FLOAT(a & 255) FLOAT(a >> 8 & 255)
  FLOAT(a >> 16 & 255) FLOAT(a >> 24) FLOAT(AS(double, p >> 2 | 0x3ull << 60))
  WORD((i32)MIN(MAX(f, -1e9f), 1e9f)) WORD((u32)MIN(ABS(f), 1e9f)) LONG((i64)MIN(MAX(f * 1e9f, -1e18f), 1e18f))

  FLOAT(x) FLOAT(y) HALF(f) HALF((i16)s) HALF(t) HALF(x + y) HALF(x - y) HALF(x * y)
  FLOAT(FMA((float)x, f, (float)y)) WORD(Halves((F16x2){f, g}))
  WORD(Halves(halves * halves.yx)) WORD(Halves(halves + halves.yy)) WORD(Halves(MAX(halves, -halves.yx)))
  HALF(FMA((f16)(i8)a, (f16)(b & 7), (f16)(i8)c))
  WORD(Halves(FMA((F16x2){(i8)a, (i8)b}, (F16x2){b & 7, 2}, (F16x2){3, (i8)c})))
  WORD(Halves((F16x2){FMA((float)x, 2.0f, (float)x), FMA((float)y, 4.0f, (float)y)}))
  WORD(({ u32 own = AS(u32, ((F16x2){x, FMA((float)y, f, g)})); HIDE_IN_VGPR(own); Halves(AS(F16x2, own)); }))
  FLOAT_ORDERS(f16, x, y) EXTREMES(HALF, f16, x, y, -x)

  const Operands* other = in + (in->a & 1);
  WORD(other->bytes[1]) WORD((u8)other->bytes[2]) WORD(other->shorts[1]) WORD((u16)other->shorts[2])
  PAIR((I16x2){other->shorts[3], in->shorts[0]}) PAIR((I16x2){other->bytes[3], in->bytes[0]})
  WORD(other->words.x + other->words.y * other->words.z)
  WORD(({ u32 sum = 0; for (u32 i = 0; i < a % 7; ++i) sum = i & b ? sum * 3 + c : sum ^ b; sum; }))

  U32x4 own_room[kRoom + 1];
  MOVES(GLOBAL, (GLOBAL U32x4*)(out + 800)) ATOMICS(GLOBAL, (GLOBAL U32x4*)(out + 800))
  for (int i = 0; i < 4; ++i) out[800 + i] = AS(u32, (float)(i8)(b >> 8 * i));
  FORGET(out); WORD((ADD_WITHIN(out + 800, 8, a % 4 * 4, (float)(i8)c), 0))
  FORGET(out); WORD(LOAD_WITHIN(out + 800, 12, b % 4 * 4)) WORD(IN_LANE_5(a))
  MOVES(SHARED, shared_rooms[thread]) ATOMICS(SHARED, shared_rooms[thread])
  MOVES(PRIVATE, (PRIVATE U32x4*)own_room + (a & 1))
  return count;
}

#ifdef __AMDGCN__
#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void

KERNEL by_lane(GLOBAL const Operands* restrict in, GLOBAL u32* restrict out, u32 stride) {
  const u32 row = __builtin_amdgcn_workitem_id_x();
  u16 lines[1024];
  Evaluate((const Operands*)in + row, (u32*)out + row * stride, lines, 0, row);
}

KERNEL by_wave(GLOBAL const Operands* restrict in, GLOBAL u32* restrict out, u32 stride) {
  const u32 row = __builtin_amdgcn_workgroup_id_x();
  u16 lines[1024];
  Evaluate((const Operands*)in + row, (u32*)out + row * stride, lines, 1, 0);
}
#else
int on_host(const Operands* in, u32* out, u16* lines) { return Evaluate(in, out, lines, 0, 0); }
#endif
