kernel void scale(global float *y, global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = a * x[i];
}

kernel void widen(char a, long b, short c, global long *out) { out[0] = a + b + c; }

__attribute__((reqd_work_group_size(8, 1, 1)))
kernel void places(global int *out) { out[get_global_id(0)] = get_local_id(0); }

kernel void stage(local int *scratch, global int *out) { out[0] = scratch[0] = 1; }
