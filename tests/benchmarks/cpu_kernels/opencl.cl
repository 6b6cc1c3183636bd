/* The CPU benchmark's kernels, in OpenCL C. */
#define TILE 16

kernel void triad(global float *restrict a, global const float *b, global const float *c,
                  float scale) {
    size_t i = get_global_id(0);
    a[i] = b[i] + scale * c[i];
}

/* Each work-item sums one run, as suits a CPU, and the host adds up the sums. */
kernel void dot_parts(global float *parts, global const float *x, global const float *y, long run) {
    float16 total = 0;
    for (long i = get_global_id(0) * run; i < (get_global_id(0) + 1) * run; i++)
        total += vload16(i, x) * vload16(i, y);
    vstore16(total, get_global_id(0), parts);
}

kernel void stencil(global float *restrict out, global const float *u) {
    size_t i = get_global_id(1), j = get_global_id(0), n = get_global_size(0), at = i * n + j;
    if (0 < i && i < get_global_size(1) - 1 && 0 < j && j < n - 1)
        out[at] = 0.2f * (u[at] + u[at - n] + u[at + n] + u[at - 1] + u[at + 1]);
}

kernel void functions(global float *restrict out, global const float *x) {
    size_t i = get_global_id(0);
    out[i] = exp(x[i]) * log(x[i]) + sin(x[i]);
}

float normal_cdf(float x) { return 0.5f + 0.5f * erf(x * 0.70710678f); }

kernel void black_scholes(global float *restrict call, global const float *price,
                          global const float *strike, global const float *years, float rate,
                          float volatility) {
    size_t i = get_global_id(0);
    float spread = volatility * sqrt(years[i]);
    float drift = rate + 0.5f * volatility * volatility;
    float d1 = (log(price[i] / strike[i]) + drift * years[i]) / spread;
    float discounted = strike[i] * exp(-rate * years[i]);
    call[i] = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
}

kernel void mandelbrot(global int *out, long limit) {
    size_t i = get_global_id(1), j = get_global_id(0), n = get_global_size(0);
    double cx = -2.0 + 3.0 * j / n, cy = -1.5 + 3.0 * i / get_global_size(1), x = 0, y = 0;
    int count = 0;
    for (; count < limit && x * x + y * y <= 4.0; count++) {
        double next = x * x - y * y + cx;
        y = 2.0 * x * y + cy;
        x = next;
    }
    out[i * n + j] = count;
}

kernel void product(global float *restrict c, global const float *a, global const float *b) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    size_t i = get_global_id(1), j = get_global_id(0), n = get_global_size(0);
    size_t row = get_local_id(1), column = get_local_id(0);
    float total = 0;
    for (size_t start = 0; start < n; start += TILE) {
        a_tile[row][column] = a[i * n + start + column];
        b_tile[row][column] = b[(start + row) * n + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            total += a_tile[row][k] * b_tile[k][column];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[i * n + j] = total;
}
