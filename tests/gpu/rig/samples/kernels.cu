// Kernels for another compiler, on whose PTX the interpreter is calibrated:
//     nvcc -ptx -arch=sm_75 -o kernels.ptx kernels.cu

extern "C" {

// c = a @ b, for n by n matrices, where 16 divides n.
__global__ void product(const float *a, const float *b, float *c, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float total = 0;
#pragma unroll 1
    for (int k = 0; k < n; k += 16) {
        left[y][x] = a[row * n + k + x];
        right[y][x] = b[(k + y) * n + column];
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < 16; i++) total += left[y][i] * right[i][x];
        __syncthreads();
    }
    c[row * n + column] = total;
}

// One 32 by 32 tile, whose rows lie `pitch` apart in shared memory.
__global__ void transpose(const int *from, int *to, int pitch) {
    extern __shared__ int tile[];
    tile[threadIdx.y * pitch + threadIdx.x] = from[threadIdx.y * 32 + threadIdx.x];
    __syncthreads();
    to[threadIdx.y * 32 + threadIdx.x] = tile[threadIdx.x * pitch + threadIdx.y];
}

__global__ void shuffles(const int *from, int4 *to) {
    int value = from[threadIdx.x];
    to[threadIdx.x] = {__shfl_xor_sync(~0u, value, 5), __shfl_down_sync(~0u, value, 3, 8),
                       __shfl_up_sync(~0u, value, 2, 16), __shfl_sync(~0u, value, 6, 8)};
}

__global__ void histogram(const unsigned char *__restrict__ pixels, int *counts, int stride) {
    atomicAdd(&counts[pixels[(blockIdx.x * blockDim.x + threadIdx.x) * stride] % 7], 1);
}

__global__ void integers(const int *as, const int *bs, long long *to) {
    int a = as[threadIdx.x], b = bs[threadIdx.x];
    to += threadIdx.x * 10;
    to[0] = a / b;
    to[1] = a % b;
    to[2] = (long long)a * b;
    to[3] = __umulhi(a, b);
    to[4] = a >> (b & 31);
    to[5] = __clz(a) * 100 + __popc(b);
    to[6] = (signed char)(a >> 8);
    to[7] = __byte_perm(a, b, 0x6150);
    to[8] = __funnelshift_l(a, b, 7);
    to[9] = (unsigned)a < (unsigned)b ? min(a, b) : abs(a / 2);
}

__global__ void floats(const float *as, const float *bs, double *to) {
    float a = as[threadIdx.x], b = bs[threadIdx.x];
    to += threadIdx.x * 8;
    to[0] = fmaf(a, b, -__fmul_rn(a, b));
    to[1] = a / b;
    to[2] = fmaxf(a, b);
    to[3] = copysignf(sqrtf(fabsf(a)), b);
    to[4] = __float2int_rd(a);
    to[5] = rintf(a);
    to[6] = !(a < b);
    to[7] = fma((double)a / 3, 3.0, -(double)a);
}

// Threads leave the loop at different times, and an array indexed by data lies in local memory.
__global__ void collatz(const int *from, int *to) {
    int seen[8] = {0};
    for (int n = from[threadIdx.x]; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) seen[n % 8]++;
    to[threadIdx.x] = seen[from[threadIdx.x] % 8];
}

}
