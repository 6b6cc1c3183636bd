// The CUDA C++ side of gpu_kernels.py.

// Each stream operation writes c, from a, b and the scalar s.
struct Copy { template <class T> __device__ static T of(T a, T, T) { return a; } };
struct Scale { template <class T> __device__ static T of(T a, T, T s) { return s * a; } };
struct Add { template <class T> __device__ static T of(T a, T b, T) { return a + b; } };
struct Triad { template <class T> __device__ static T of(T a, T b, T s) { return a + s * b; } };

template <class T> struct alignas(16) Vector { T at[16 / sizeof(T)]; };

template <class Op, class T>
__device__ void plain(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, T s,
                      int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = Op::of(a[i], b[i], s);
}

// One 16-byte vector a thread. The arrays must be equally far from alignment: the items before
// the first whole cache line, and those after the last whole vector, are taken one by one.
template <class Op, class T>
__device__ void vectors(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, T s,
                        int n) {
    constexpr int width = 16 / sizeof(T);
    int v = blockIdx.x * blockDim.x + threadIdx.x;
    int head = min(n, int(-(size_t)c % 128 / sizeof(T))), count = (n - head) / width;
    if (v < count) {
        Vector<T> x = ((const Vector<T> *)(a + head))[v], y = ((const Vector<T> *)(b + head))[v], z;
        for (int k = 0; k < width; k++) z.at[k] = Op::of(x.at[k], y.at[k], s);
        ((Vector<T> *)(c + head))[v] = z;
    }
    if (v < n - count * width) {
        int i = v < head ? v : v + count * width;
        c[i] = Op::of(a[i], b[i], s);
    }
}

// As many items a thread, a block's width apart.
template <class Op, class T>
__device__ void spread(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, T s,
                       int n) {
    constexpr int width = 16 / sizeof(T), block = 256;
    int i = blockIdx.x * block * width + threadIdx.x;
    if (i + block * (width - 1) < n) {
        T z[width];
        for (int k = 0; k < width; k++) z[k] = Op::of(a[i + k * block], b[i + k * block], s);
        for (int k = 0; k < width; k++) c[i + k * block] = z[k];
    } else {
        for (; i < n; i += block) c[i] = Op::of(a[i], b[i], s);
    }
}

#define KERNEL extern "C" __global__ void
#define STREAM(form, name, Op, T, dtype)                                                         \
    KERNEL form##_##name##_##dtype(const T *__restrict__ a, const T *__restrict__ b,             \
                                   T *__restrict__ c, T s, int n) {                              \
        form<Op>(a, b, c, s, n);                                                                 \
    }
#define TYPES(form, name, Op) \
    STREAM(form, name, Op, float, float32) STREAM(form, name, Op, double, float64)
#define FORMS(name, Op) TYPES(plain, name, Op) TYPES(vectors, name, Op) TYPES(spread, name, Op)
FORMS(copy, Copy)
FORMS(scale, Scale)
FORMS(add, Add)
FORMS(triad, Triad)

KERNEL five_point(const float *__restrict__ u, float *__restrict__ out, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (0 < i && i < n - 1 && 0 < j && j < n - 1) {
        int p = i * n + j;
        out[p] = 0.2f * (u[p] + u[p - n] + u[p + n] + u[p - 1] + u[p + 1]);
    }
}

KERNEL seven_point(const float *__restrict__ u, float *__restrict__ out, int n) {
    int k = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    int i = blockIdx.z * blockDim.z + threadIdx.z;
    if (0 < i && i < n - 1 && 0 < j && j < n - 1 && 0 < k && k < n - 1) {
        int p = (i * n + j) * n + k;
        float around = u[p - n * n] + u[p + n * n] + u[p - n] + u[p + n] + u[p - 1] + u[p + 1];
        out[p] = 0.4f * u[p] + 0.1f * around;
    }
}

KERNEL tiled_product(const float *__restrict__ a, const float *__restrict__ b,
                     float *__restrict__ c, int n) {
    constexpr int TILE = 16;
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float total = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) total += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = total;
}

KERNEL n_body(const float4 *__restrict__ bodies, float *__restrict__ pull, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float4 own = bodies[i];
    float ax = 0, ay = 0, az = 0;
    for (int j = 0; j < n; j++) {
        float4 other = bodies[j];
        float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
        float inverse = 1.0f / sqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
        float weight = other.w * inverse * inverse * inverse;
        ax += dx * weight, ay += dy * weight, az += dz * weight;
    }
    pull[3 * i] = ax, pull[3 * i + 1] = ay, pull[3 * i + 2] = az;
}

KERNEL histogram(const int *__restrict__ x, int *counts, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&counts[x[i]], 1);
}

KERNEL local_histogram(const int *__restrict__ x, int *counts, int n) {
    __shared__ int own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&own[x[i]], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

KERNEL csr_product(const int *__restrict__ starts, const int *__restrict__ columns,
                   const float *__restrict__ values, const float *__restrict__ x,
                   float *__restrict__ y, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n) return;
    float total = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) total += values[k] * x[columns[k]];
    y[row] = total;
}
