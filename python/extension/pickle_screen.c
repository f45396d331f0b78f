// A check of a pickle's instructions, before Python's own reader sees it. That reader trusts its
// input: besides calling what a pickle names, it sizes its memo by any index, and hashes keys by
// unbounded recursion. What passes here is plain data, built in time and memory that go with its
// size. docs/traces.md states the limits.
#include "pickle_screen.h"

enum {
    MOST_NESTING = 32,
    MOST_STACK = 1 << 20,
    LONGEST_TUPLE = 256,
    MOST_INTEGER_BYTES = 16,
    BYTES_PER_CONTAINER = 6,
};

// What the check knows of a value.
typedef enum sort { SIMPLE, TUPLE, CONTAINER, MARK, LONG_NUMBER } sort;

typedef struct screen {
    const uint8_t *at, *end, *frame_end;
    size_t size, containers, marks;
    uint8_t *stack, *memo; // of sorts
    size_t depth, memo_count;
} screen;

#define CUT_SHORT "the pickle is cut short"
#define DAMAGED "the pickle is damaged"

static const char *take(screen *self, size_t width, uint64_t *out_number) {
    if (width > (size_t)(self->end - self->at)) return CUT_SHORT;
    *out_number = 0;
    for (size_t i = 0; i < width; i++) *out_number |= (uint64_t)*self->at++ << 8 * i;
    return NULL;
}

static const char *push(screen *self, sort value, uint64_t argument_size) {
    if (argument_size > (size_t)(self->end - self->at)) return CUT_SHORT;
    if (self->depth == MOST_STACK || (value == MARK && ++self->marks > MOST_NESTING))
        return "the pickle is nested too deeply";
    self->at += argument_size;
    self->stack[self->depth++] = (uint8_t)value;
    return NULL;
}

static const char *push_new(screen *self, sort value) {
    if (++self->containers > 4096 + self->size / BYTES_PER_CONTAINER)
        return "the pickle has far more lists and dictionaries than a snapshot of its size";
    return push(self, value, 0);
}

static const char *push_sized(screen *self, size_t width, bool is_integer) {
    uint64_t size;
    if (take(self, width, &size)) return CUT_SHORT;
    if (is_integer && size > MOST_INTEGER_BYTES) return "the pickle has a number of over 128 bits";
    return push(self, is_integer && size >= 8 ? LONG_NUMBER : SIMPLE, size);
}

#define TO_MARK SIZE_MAX

// Moves `count` values into a list ('l'), a dictionary ('d') or a tuple ('t'). Tuples are never
// keys and never nest, so nothing is hashed but short numbers and text.
static const char *pop(screen *self, size_t count, char into) {
    size_t first = self->depth;
    while (first > 0 && self->stack[first - 1] != MARK && self->depth - first < count) first--;
    if (count == TO_MARK ? first == 0 : self->depth - first != count) return DAMAGED;
    if (into == 't' && self->depth - first > LONGEST_TUPLE)
        return "the pickle has too long a tuple";
    for (size_t i = first; i < self->depth; i++) {
        bool is_key = into == 'd' && (i - first) % 2 == 0;
        if (is_key && self->stack[i] != SIMPLE) return "the pickle has a key that is not a name";
        if (into == 't' && self->stack[i] == TUPLE) return "the pickle is nested too deeply";
    }
    self->depth = first - (count == TO_MARK);
    self->marks -= count == TO_MARK;
    return NULL;
}

static const char *gather(screen *self, size_t count, char into) {
    const char *problem = pop(self, count, into);
    return problem ? problem : push_new(self, into == 't' ? TUPLE : CONTAINER);
}

// Python fills the memo in order. A `width` of 0 means the next index.
static const char *remember(screen *self, size_t width) {
    uint64_t index = self->memo_count;
    if (width && take(self, width, &index)) return CUT_SHORT;
    if (!self->depth || self->stack[self->depth - 1] == MARK || index != self->memo_count)
        return DAMAGED;
    self->memo[self->memo_count++] = self->stack[self->depth - 1];
    return NULL;
}

static const char *recall(screen *self, size_t width) {
    uint64_t index;
    if (take(self, width, &index)) return CUT_SHORT;
    return index < self->memo_count ? push(self, self->memo[index], 0) : DAMAGED;
}

static const char *begin_frame(screen *self) {
    uint64_t size;
    if (self->frame_end >= self->at) return DAMAGED;
    if (take(self, 8, &size) || size > (size_t)(self->end - self->at)) return CUT_SHORT;
    self->frame_end = self->at + size;
    return NULL;
}

static const char *step(screen *self, uint8_t opcode) {
    uint64_t protocol;
    // clang-format off
    switch (opcode) {
    case 0x80: return take(self, 1, &protocol);                   // PROTO
    case 0x95: return begin_frame(self);                          // FRAME
    case '(': return push(self, MARK, 0);
    case 'N': case 0x88: case 0x89: return push(self, SIMPLE, 0); // NONE, NEWTRUE, NEWFALSE
    case 'K': return push(self, SIMPLE, 1);                       // BININT1
    case 'M': return push(self, SIMPLE, 2);                       // BININT2
    case 'J': return push(self, SIMPLE, 4);                       // BININT
    case 'G': return push(self, LONG_NUMBER, 8);                  // BINFLOAT
    case 0x8a: return push_sized(self, 1, true);                  // LONG1
    case 0x8c: case 'C': case 'U': return push_sized(self, 1, false); // short text and bytes
    case 'X': case 'B': case 'T': return push_sized(self, 4, false);  // long ones
    case ']': case '}': return push_new(self, CONTAINER);         // EMPTY_LIST, EMPTY_DICT
    case ')': return push(self, TUPLE, 0);                        // EMPTY_TUPLE
    case 0x85: case 0x86: case 0x87: return gather(self, opcode - 0x84U, 't'); // TUPLE1 to 3
    case 't': case 'l': case 'd': return gather(self, TO_MARK, (char)opcode);
    case 'a': return pop(self, 1, 'l');                           // APPEND
    case 'e': return pop(self, TO_MARK, 'l');                     // APPENDS
    case 's': return pop(self, 2, 'd');                           // SETITEM
    case 'u': return pop(self, TO_MARK, 'd');                     // SETITEMS
    case 0x94: return remember(self, 0);                          // MEMOIZE
    case 'q': return remember(self, 1);                           // BINPUT
    case 'r': return remember(self, 4);                           // LONG_BINPUT
    case 'h': return recall(self, 1);                             // BINGET
    case 'j': return recall(self, 4);                             // LONG_BINGET
    // GLOBAL, STACK_GLOBAL, INST, OBJ, REDUCE, BUILD, NEWOBJ(_EX), EXT1 to 4, and persistent ids
    case 'c': case 0x93: case 'i': case 'o': case 'R': case 'b': case 0x81: case 0x92:
    case 0x82: case 0x83: case 0x84: case 'P': case 'Q':
        return "the pickle names a class or a function, so it is refused; nothing in it was run";
    case 'p': case 'g': case 'I': case 'L': case 'F': case 'S': case 'V':
        return "the pickle is of protocol 0 or 1; save it with a later one, as PyTorch does";
    default: return "the pickle is damaged, or holds more than plain data";
    }
    // clang-format on
}

size_t pickle_room(size_t size) { return MOST_STACK + size; }

const char *pickle_problem(const uint8_t *bytes, size_t size, uint8_t *room, size_t *out_place) {
    const uint8_t *opcode = bytes;
    screen self = {bytes, bytes + size, bytes, size, .stack = room, .memo = room + MOST_STACK};
    const char *problem = NULL;
    while (!problem && self.at < self.end && *self.at != '.') {
        opcode = self.at++;
        problem = step(&self, *opcode);
        // Python would skip to the frame's end, and so read other instructions than we have.
        if (!problem && opcode < self.frame_end && self.at > self.frame_end) problem = DAMAGED;
    }
    if (!problem && self.at == self.end) problem = CUT_SHORT;
    *out_place = (size_t)((problem ? opcode : self.at + 1) - bytes);
    return problem;
}
