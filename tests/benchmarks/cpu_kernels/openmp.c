/* The CPU benchmark's kernels, in C with OpenMP. Each ends with the extents of its range. */
#include <math.h>
#include <stdint.h>

enum { TILE = 16 };

void triad(float *restrict a, const float *b, const float *c, float scale, int64_t n) {
#pragma omp parallel for simd
    for (int64_t i = 0; i < n; i++)
        a[i] = b[i] + scale * c[i];
}

void dot(float *out, const float *x, const float *y, int64_t n) {
    float total = 0;
#pragma omp parallel for simd reduction(+ : total)
    for (int64_t i = 0; i < n; i++)
        total += x[i] * y[i];
    *out = total;
}

void stencil(float *restrict out, const float *u, int64_t rows, int64_t n) {
#pragma omp parallel for
    for (int64_t i = 1; i < rows - 1; i++)
#pragma omp simd
        for (int64_t at = i * n + 1; at < i * n + n - 1; at++)
            out[at] = 0.2f * (u[at] + u[at - n] + u[at + n] + u[at - 1] + u[at + 1]);
}

void functions(float *restrict out, const float *x, int64_t n) {
#pragma omp parallel for simd
    for (int64_t i = 0; i < n; i++)
        out[i] = expf(x[i]) * logf(x[i]) + sinf(x[i]);
}

static inline float normal_cdf(float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }

void black_scholes(float *restrict call, const float *price, const float *strike,
                   const float *years, float rate, float volatility, int64_t n) {
#pragma omp parallel for simd
    for (int64_t i = 0; i < n; i++) {
        float spread = volatility * sqrtf(years[i]);
        float drift = rate + 0.5f * volatility * volatility;
        float d1 = (logf(price[i] / strike[i]) + drift * years[i]) / spread;
        float discounted = strike[i] * expf(-rate * years[i]);
        call[i] = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
    }
}

void mandelbrot(int32_t *out, int64_t limit, int64_t rows, int64_t n) {
#pragma omp parallel for schedule(dynamic)
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < n; j++) {
            double cx = -2.0 + 3.0 * j / n, cy = -1.5 + 3.0 * i / rows, x = 0, y = 0;
            int32_t count = 0;
            for (; count < limit && x * x + y * y <= 4.0; count++) {
                double next = x * x - y * y + cx;
                y = 2.0 * x * y + cy;
                x = next;
            }
            out[i * n + j] = count;
        }
}

/* The bodies lie on a line, and have equal masses. */
void nbody(float *restrict pull, const float *x, int64_t n) {
#pragma omp parallel for
    for (int64_t i = 0; i < n; i++) {
        float total = 0;
#pragma omp simd reduction(+ : total)
        for (int64_t j = 0; j < n; j++) {
            float gap = x[j] - x[i], square = gap * gap + 0.01f;
            total += gap / (square * sqrtf(square));
        }
        pull[i] = total;
    }
}

/* The work-group's loops, split at its barriers by hand. The matrices are square. */
void product(float *restrict c, const float *a, const float *b, int64_t rows, int64_t n) {
#pragma omp parallel for collapse(2)
    for (int64_t i = 0; i < rows; i += TILE)
        for (int64_t j = 0; j < n; j += TILE) {
            float a_tile[TILE][TILE], b_tile[TILE][TILE], total[TILE][TILE] = {{0}};
            for (int64_t start = 0; start < n; start += TILE) {
                for (int row = 0; row < TILE; row++)
                    for (int column = 0; column < TILE; column++) {
                        a_tile[row][column] = a[(i + row) * n + start + column];
                        b_tile[row][column] = b[(start + row) * n + j + column];
                    }
                for (int row = 0; row < TILE; row++)
                    for (int k = 0; k < TILE; k++)
#pragma omp simd
                        for (int column = 0; column < TILE; column++)
                            total[row][column] += a_tile[row][k] * b_tile[k][column];
            }
            for (int row = 0; row < TILE; row++)
                for (int column = 0; column < TILE; column++)
                    c[(i + row) * n + j + column] = total[row][column];
        }
}
