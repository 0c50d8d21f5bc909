// Each launch adds one more than the sum of its inputs' first words to the output's.

typedef const unsigned* In;

static __device__ void count(unsigned* out, unsigned sum) {
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *out += 1 + sum;
}

extern "C" __global__ void count_1(unsigned* out) { count(out, 0); }

extern "C" __global__ void count_3(In a, In b, unsigned* out) { count(out, *a + *b); }

extern "C" __global__ void count_12(In a, In b, In c, In d, In e, In f, In g, In h, In i, In j, In k,
                                    unsigned* out) {
    count(out, *a + *b + *c + *d + *e + *f + *g + *h + *i + *j + *k);
}
