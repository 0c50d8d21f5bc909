/* Host kernels for the tests, in XLA:CPU's ABI. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct dim3 { uint64_t x, y, z; };
struct arg { void *data; size_t bytes; };
struct frame { const struct dim3 *groups, *id; size_t arg_count; const struct arg *args; };

#define ARG(type, n) ((type *)frame->args[n].data)

/* (a, x, y): y += a * x, one element to a group. Like XLA's kernels, it needs aligned arrays. */
const void *saxpy(const struct frame *frame) {
    if (((uintptr_t)ARG(float, 1) | (uintptr_t)ARG(float, 2)) % 64) return frame;
    ARG(float, 2)[frame->id->x] += *ARG(float, 0) * ARG(float, 1)[frame->id->x];
    return NULL;
}

/* (from, to...): copies the first argument over each of the others. */
const void *copy(const struct frame *frame) {
    for (size_t n = 1; n < frame->arg_count; n++) {
        if (frame->args[n].bytes != frame->args[0].bytes) return frame;
        memcpy(ARG(char, n), ARG(char, 0), frame->args[0].bytes);
    }
    return NULL;
}

/* (ids): each group writes its ID as the digits zyx. XLA's symbols have dashes too. */
const void *group_ids(const struct frame *frame) __asm__("\"group-ids\"");
const void *group_ids(const struct frame *frame) {
    const struct dim3 *id = frame->id, *groups = frame->groups;
    ARG(int32_t, 0)[(id->z * groups->y + id->y) * groups->x + id->x] = 100 * id->z + 10 * id->y + id->x;
    return NULL;
}

/* (count): how many times it has been called. */
const void *count_calls(const struct frame *frame) {
    static int32_t calls;
    *ARG(int32_t, 0) = ++calls;
    return NULL;
}

const void *fail(const struct frame *frame) { return frame; }

const void *crash(const struct frame *frame) {
    static const void *volatile *volatile nowhere;
    *nowhere = frame;
    return NULL;
}

// What a C++ compiler exports when `extern "C"` is forgotten.
const void *_Z7mangledPK5frame(const void *frame) { return frame; }
