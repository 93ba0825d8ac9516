// NVRTC has no headers, so every type is defined here. The dtypes have their Rust names.
typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#define INLINE __forceinline__
#define UNROLL _Pragma("unroll")

template <class T, int N> struct Array {
    static constexpr int length = N;
    T items[N];
    INLINE T& operator[](int at) { return items[at]; }
    INLINE const T& operator[](int at) const { return items[at]; }
};

template <class A, class B> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;
template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T> constexpr bool is_float = is_half<T> || is_same<T, f32> || is_same<T, f64>;

template <bool first, class A, class B> struct Choice { typedef A type; };
template <class A, class B> struct Choice<false, A, B> { typedef B type; };
template <bool first, class A, class B> using Either = typename Choice<first, A, B>::type;

// What elements of a dtype are computed in.
template <class T> using Wide = Either<is_half<T>, f32, T>;

