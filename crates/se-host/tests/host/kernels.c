/* Kernels for XLA:CPU's ABI, declared apart from the runtime's own definitions. */
#include <stddef.h>
#include <stdint.h>

struct dim3 { uint64_t x, y, z; };
struct arg { void *data; size_t bytes; };
struct frame { const struct dim3 *groups, *id; size_t count; const struct arg *args; };

/* (scalar, bytes, out): the last group writes down its frame. */
const void *describe(const struct frame *f) {
  const struct dim3 *n = f->groups, *id = f->id;
  if (id->x + 1 < n->x || id->y + 1 < n->y || id->z + 1 < n->z) return NULL;
  uint64_t *out = f->args[2].data;
  out[0] = n->x, out[1] = n->y, out[2] = n->z, out[3] = f->count;
  out[4] = *(const uint16_t *)f->args[0].data, out[5] = f->args[0].bytes, out[6] = f->args[1].bytes;
  out[7] = (uintptr_t)f->args[0].data % 64;
  return NULL;
}

/* XLA's symbols can have a hyphen. */
__asm__(".globl \"describe-frame\"\n.set \"describe-frame\", describe");

const void *fail_in_group_3(const struct frame *f) { return f->id->x == 3 ? f : NULL; }

const void *fail(const struct frame *f) { return f; }

/* (y): each group halves its element, slowly enough for a grid to be spread over threads. */
const void *halve(const struct frame *f) {
  for (volatile int spin = 0; spin < 20000; ++spin) {}
  ((float *)f->args[0].data)[f->id->x] *= 0.5f;
  return NULL;
}

#ifdef IMPORTS
extern int imported(void);
const void *call_import(const struct frame *f) {
  *(int *)f->args[0].data = imported();
  return NULL;
}
#endif
