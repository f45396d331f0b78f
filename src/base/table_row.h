// One row of a table, cut into cells.
#ifndef HR_BASE_TABLE_ROW_H
#define HR_BASE_TABLE_ROW_H

#include "base/table.h"

typedef struct hr_row {
    size_t cell_count; // up to the last that is not empty
    size_t length;     // in the input, with its line end
    size_t line_count; // more than one if a quoted cell holds line ends
    size_t separator_count;
    bool has_line_end;
    hr_cell cells[HR_TABLE_MOST_COLUMNS];
    char text[HR_TABLE_LONGEST_ROW + 2]; // of the cells
} hr_row;

// Reads the row at the start of a filled input, and leaves the input where it is. Returns NULL, or
// else what is wrong with the row.
const char *hr_row_split(hr_row *row, const hr_text_input *input, char separator);

// The length of the line end at `text`, or 0.
static inline size_t hr_line_end_length(const char *text) {
    return text[0] == '\r' ? 1 + (text[1] == '\n') : text[0] == '\n';
}

#endif
