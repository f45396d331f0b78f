// A stack that any thread may use. All zeros is an empty one.
#ifndef HR_BASE_STACK_H
#define HR_BASE_STACK_H

#include "base/list.h"
#include "base/mutex.h"

typedef struct hr_stack {
    hr_mutex lock;
    hr_link *top; // lock
} hr_stack;

static inline void hr_stack_push(hr_stack *stack, hr_link *link) {
    hr_mutex_lock(&stack->lock);
    link->next = stack->top;
    stack->top = link;
    hr_mutex_unlock(&stack->lock);
}

// NULL if it is empty.
static inline void *hr_stack_pop(hr_stack *stack) {
    hr_mutex_lock(&stack->lock);
    hr_link *link = stack->top;
    if (link) stack->top = link->next;
    hr_mutex_unlock(&stack->lock);
    return link;
}

#endif
