// An intrusive, circular, doubly linked list. The list itself is a link that holds no item.
#ifndef HR_BASE_LIST_H
#define HR_BASE_LIST_H

#include "base/common.h"

typedef struct hr_link {
    struct hr_link *previous, *next;
} hr_link;

static inline void hr_list_init(hr_link *list) { list->previous = list->next = list; }
static inline bool hr_list_is_empty(const hr_link *list) { return list->next == list; }

// Given a list, appends to it.
static inline void hr_list_insert_before(hr_link *position, hr_link *link) {
    link->previous = position->previous;
    link->next = position;
    position->previous->next = link;
    position->previous = link;
}

static inline void hr_list_remove(hr_link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

// Moves all the items of `list`, in order.
static inline void hr_list_splice_before(hr_link *position, hr_link *list) {
    if (hr_list_is_empty(list)) return;
    list->next->previous = position->previous;
    list->previous->next = position;
    position->previous->next = list->next;
    position->previous = list->previous;
    hr_list_init(list);
}

// Declares `type *item` and visits each. The body may remove the item, and no other.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_LIST_EACH(type, item, list, member) \
    for (type *item = NULL, *item##_next_ = (void *)(list)->next; \
         (void *)item##_next_ != (const void *)(list) && \
         (item = HR_CONTAINER_OF(item##_next_, type, member), \
         item##_next_ = (void *)item->member.next, true);)
// NOLINTEND(bugprone-macro-parentheses)

#endif
